"""The Dockerfile, built and run with buildah. That needs no Docker engine and no registry of images.

A minimal Debian with its own Python stands in for the base image.
"""

import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.machine import ROOT, free_port, program

BASES = set(re.findall(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE))
AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
# $SERVE is the image's own command. The commands find the primary through the image's GEOBLOB_DIR.
JOB = """
    id -u
    geoblob secrets /secrets/pairing/site-token
    export GEOBLOB_SITE_TOKEN_FILE=/secrets/pairing/site-token
    trap 'kill $primary $secondary; wait' EXIT
    $SERVE --role primary --port $FIRST --pair secondary & primary=$!
    $SERVE --role secondary --port $SECOND --primary-url http://127.0.0.1:$FIRST --dir ~/secondary & secondary=$!
    until [ -s /data/url -a -s ~/secondary/url ]; do kill -0 $primary $secondary; sleep 0.2; done
    source=$(echo /opt/geoblob/lib/*/site-packages/shared)
    geoblob push $source upload --wait 1 --timeout 2m >&2
    GEOBLOB_DIR=~/secondary geoblob pull upload ~/copy --local >&2
    diff -r $source ~/copy
    echo identical
"""


def run(*command, attempts=1, env=None):
    """Only steps that download get a second attempt."""
    for _ in range(attempts):
        done = subprocess.run(command, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if not done.returncode:
            return done.stdout.strip()
    return pytest.fail(f"{command}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}")


def make_base(tree):
    """A root with Python and pip, which trusts the authorities that this machine does."""
    debootstrap = program("debootstrap", "/usr/sbin/debootstrap")
    packages = "--include=python3,python3-pip,python-is-python3"
    run(
        "sh",
        "-c",
        'rm -rf --one-file-system "$0" && "$@"',
        tree,
        debootstrap,
        "--variant=minbase",
        packages,
        "bookworm",
        tree,
        attempts=2,
    )
    for marker in tree.glob("usr/lib/python3*/EXTERNALLY-MANAGED"):  # the real base lets pip install
        marker.unlink()
    shutil.rmtree(tree / "var/cache/apt")
    shutil.copyfile(ssl.get_default_verify_paths().cafile or AUTHORITIES, tree / Path(AUTHORITIES).relative_to("/"))


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_the_image_builds_and_replicates_as_its_own_user():
    if os.geteuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("buildah's chroot isolation needs root")
    with tempfile.TemporaryDirectory() as name:  # too large to keep after a failure, as tmp_path is
        folder = Path(name)

        def buildah(*arguments, **options):
            storage = ["--storage-driver", "vfs", "--root", folder / "images", "--runroot", folder / "run"]
            env = os.environ | {"BUILDAH_ISOLATION": "chroot"}
            return run(program("buildah"), *storage, *arguments, env=env, **options)

        base = buildah("from", "scratch")
        make_base(folder / "base")
        buildah("add", "--quiet", base, folder / "base", "/")
        path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"
        buildah(
            "config", "--env", path, *(f"--env={name}={AUTHORITIES}" for name in ("SSL_CERT_FILE", "PIP_CERT")), base
        )
        buildah("tag", buildah("commit", "--quiet", "--rm", base), *BASES)
        buildah("bud", "--pull-never", "--tag", "geoblob", ROOT, attempts=2)

        config = json.loads(buildah("inspect", "--type", "image", "geoblob"))["OCIv1"]["config"]
        given = {"SERVE": shlex.join(config["Entrypoint"] + config["Cmd"]), "FIRST": free_port(), "SECOND": free_port()}
        given["GEOBLOB_HOST"] = "127.0.0.1"  # it shares this machine's network
        variables = [f"--env={name}={value}" for name, value in given.items()]
        container = buildah("from", "--pull-never", "geoblob")
        output = buildah("run", *variables, container, "timeout", "300", "sh", "-ec", JOB)
    assert output.split() == ["10001", "identical"]
