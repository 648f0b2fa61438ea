"""The real 0.1.0, installed from this repository's history with its own dependencies."""

import io
import subprocess
import tarfile

import pytest

from tests.support.machine import ROOT, program
from tests.support.sites import start_all
from tests.support.waiting import eventually

COMMIT = "99e8f1a"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The `geoblob` command of 0.1.0."""
    saved = subprocess.run([program("git"), "-C", ROOT, "archive", COMMIT], capture_output=True)
    if saved.returncode:
        pytest.skip(f"this copy of the source lacks the commit {COMMIT}; run `git fetch --unshallow`")
    with tarfile.open(fileobj=io.BytesIO(saved.stdout)) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    subprocess.run([folder / "scripts/install"], check=True)
    return folder / ".venv/bin/geoblob"


@pytest.fixture
def pair_with(sites):
    """Starts a pair, given each site's `geoblob` command. None is this version."""

    def start(*programs):
        pair = sites.unstarted_pair(migrated=False)
        for site, geoblob in zip(pair, programs, strict=True):
            site.program = geoblob
        start_all(*pair)
        eventually(lambda: pair.secondary.status()["in_sync"])
        return pair

    return start
