"""Clients that we did not write, at the primary and through a secondary."""

import hashlib
import json
import os
import signal
import subprocess
from contextlib import suppress

import httpx
import pyarrow
import pyarrow.dataset
import pyarrow.fs
import pytest

from geoblob.host.children import spawn, stop
from tests.support.machine import free_port, program, tree, write_tree
from tests.support.s3_clients import MIB, keys_in, new_keys, read
from tests.support.tls import nginx_before
from tests.support.waiting import eventually

FILES = {"empty": b"", "a b/c+d%20é.txt": b"text", "deep/er/file": os.urandom(200_000), "large": os.urandom(17 * MIB)}


@pytest.fixture
def source(tmp_path):
    return write_tree(tmp_path / "source", FILES)


@pytest.fixture
def run(site, primary, bucket, tmp_path):
    """Runs a program with a key that opens only the bucket."""
    keys = new_keys(primary, "write", types=[bucket])

    def run(name, *arguments, succeeds=True, **variables):
        done = subprocess.run(
            [program(name), *arguments], env=run.environment | variables, cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    run.environment = {
        name: value for name, value in os.environ.items() if name.startswith("AWS_") or name == "PATH"
    } | {
        "HOME": str(tmp_path),
        "LC_ALL": "C.UTF-8",
        "AWS_ENDPOINT_URL": site.url,
        "AWS_ACCESS_KEY_ID": keys.access_key_id,
        "AWS_SECRET_ACCESS_KEY": keys.secret_access_key,
        "AWS_REGION": "eu-central-1",
    }
    return run


def test_boto3s_transfers(client, bucket, source, tmp_path):
    client.upload_file(str(source / "large"), bucket, "large")
    client.copy({"Bucket": bucket, "Key": "large"}, bucket, "copy")
    client.download_file(bucket, "copy", str(tmp_path / "back"))
    assert (tmp_path / "back").read_bytes() == FILES["large"]


@pytest.mark.long
def test_boto3_over_tls_and_behind_nginx(sites, connect, pki, source, tmp_path):
    """Only over TLS does it send its checksums in trailers."""
    primary, secondary = sites.unstarted_pair()
    keys = new_keys(primary.start())
    with nginx_before(primary, pki, tmp_path, at_the_root=True) as url:
        secondary.launch(primary_url=url, ca_file=pki.ca, tls_cert=pki.cert, tls_key=pki.key)
        secondary.url = secondary.url.replace("http:", "https:")
        secondary.await_serving()
        eventually(lambda: secondary.sql("SELECT FROM tokens WHERE s3"))
        for name, address in (("nginx", url), ("tls", secondary.url)):
            client, forms = connect(address, keys, verify=str(pki.ca)), set()
            client.meta.events.register(
                "before-send.s3", lambda request, note=forms.add, **_: note(request.headers["X-Amz-Content-SHA256"])
            )
            for file, content in FILES.items():
                client.upload_file(str(source / file), "upload", key := f"{name}//{file}", {"Metadata": {"a_b": "1"}})
                assert read(client, "upload", key) == content
            assert b"STREAMING-UNSIGNED-PAYLOAD-TRAILER" in forms


@pytest.mark.long
def test_the_aws_cli(run, bucket, source, tmp_path):
    run("aws", "s3", "sync", source, place := f"s3://{bucket}/tree")
    assert run("aws", "s3", "sync", source, place) == ""
    run("aws", "s3", "mv", f"{place}/large", f"{place}/moved")
    run("aws", "s3", "sync", place, "back")
    assert tree(tmp_path / "back") == {"moved" if name == "large" else name: FILES[name] for name in FILES}
    assert (
        httpx.get(run("aws", "s3", "presign", f"{place}/a b/c+d%20é.txt").strip(), trust_env=False).content == b"text"
    )
    run("aws", "s3", "rm", "--recursive", place)
    assert run("aws", "s3", "ls", f"s3://{bucket}") == ""


def test_rclone(run, site, primary, bucket, type, source):
    def rclone(*arguments):
        remote = {"TYPE": "s3", "PROVIDER": "Other", "ENV_AUTH": "true", "ENDPOINT": site.url, "UPLOAD_CUTOFF": "10Mi"}
        return run(
            "rclone", "--retries=1", *arguments, **{f"RCLONE_CONFIG_GEO_{name}": remote[name] for name in remote}
        )

    rclone("sync", source, f"geo:{bucket}")
    assert "0 differences" in rclone("check", source, f"geo:{bucket}")
    (source / "empty").unlink()
    os.utime(source / "large", (10**9, 10**9))  # rclone copies the object onto itself, with the new time
    rclone("sync", source, f"geo:{bucket}")
    assert "0 differences" in rclone("check", "--download", source, f"geo:{bucket}")
    assert "2001-09-0" in rclone("lsl", f"geo:{bucket}/large")
    assert primary.contents(type) == tree(source)


@pytest.mark.long
def test_restic(run, site, bucket, source, tmp_path):
    def restic(*arguments):
        return run(
            "restic", "--no-cache", "-r", f"s3:{site.url}/{bucket}/repository", *arguments, RESTIC_PASSWORD="secret"
        )

    restic("init")
    restic("backup", "source")
    (source / "large").write_bytes(FILES["large"][:MIB])
    restic("backup", "source")
    restic("forget", "--keep-last", "1")
    restic("prune")
    assert "no errors were found" in restic("check", "--read-data")
    restic("restore", "latest", "--target", "back")
    assert tree(tmp_path / "back/source") == tree(source)


def test_pyarrow_datasets(site, keys, client, bucket):
    credentials = {"access_key": keys.access_key_id, "secret_key": keys.secret_access_key}
    files = pyarrow.fs.S3FileSystem(endpoint_override=site.url, region="us-east-1", **credentials)
    table = pyarrow.table({"number": range(3000), "kind": ["a", "b c", "é"] * 1000})
    place = {"format": "parquet", "filesystem": files}
    for _ in range(2):
        layout = {"partitioning": ["kind"], "partitioning_flavor": "hive", "existing_data_behavior": "delete_matching"}
        pyarrow.dataset.write_dataset(table, f"{bucket}/table", **layout, **place)
    assert (
        pyarrow.dataset.dataset(f"{bucket}/table", partitioning="hive", **place).to_table().sort_by("number") == table
    )
    files.delete_dir(f"{bucket}/table")
    assert keys_in(client, bucket, Prefix="table") == []


@pytest.mark.long
def test_docker_registry(run, pair, site, bucket, type, tmp_path, request):
    keys, port = run.environment, free_port()
    s3 = {"accesskey": keys["AWS_ACCESS_KEY_ID"], "secretkey": keys["AWS_SECRET_ACCESS_KEY"], "bucket": bucket}
    storage = {"s3": s3 | {"region": "us-east-1", "regionendpoint": site.url}}
    config = {"version": 0.1, "log": {"level": "error"}, "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    (tmp_path / "config.yml").write_text(json.dumps(config))
    process = spawn([program("docker-registry"), "serve", tmp_path / "config.yml"], signal.SIGTERM, env=run.environment)
    request.addfinalizer(lambda: stop(process, signal.SIGTERM))
    registry = httpx.Client(base_url=f"http://127.0.0.1:{port}/v2", timeout=60, trust_env=False, follow_redirects=True)
    request.addfinalizer(registry.close)

    def is_up():
        with suppress(httpx.TransportError):
            return registry.get("/").is_success

    def push(content):
        location = registry.post("/app/blobs/uploads/").raise_for_status().headers["location"]
        for piece in (content[:MIB], content[MIB:]):
            location = registry.patch(location, content=piece).raise_for_status().headers["location"]
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        registry.put(f"{location}&digest={digest}").raise_for_status()
        return {"mediaType": "application/octet-stream", "size": len(content), "digest": digest}

    eventually(is_up)
    layer = os.urandom(40 * MIB)  # large enough to be copied in parts
    media_type = "application/vnd.docker.distribution.manifest.v2+json"
    manifest = {"schemaVersion": 2, "mediaType": media_type, "config": push(b"{}"), "layers": [push(layer)]}
    registry.put("/app/manifests/latest", json=manifest, headers={"Content-Type": media_type}).raise_for_status()
    assert registry.get("/app/manifests/latest", headers={"Accept": media_type}).json() == manifest
    assert registry.get(f"/app/blobs/{manifest['layers'][0]['digest']}").content == layer
    assert registry.get("/app/tags/list").json()["tags"] == ["latest"]
    pair.settle()
    assert layer in pair.secondary.contents(type).values()


@pytest.mark.long
def test_opentofu_with_its_lock_file(run, site, client, bucket, tmp_path):
    (tmp_path / "main.tf").write_text(f"""
        terraform {{
          backend "s3" {{
            bucket                      = "{bucket}"
            key                         = "state"
            endpoints                   = {{ s3 = "{site.url}" }}
            use_path_style              = true
            use_lockfile                = true
            skip_credentials_validation = true
            skip_requesting_account_id  = true
            skip_metadata_api_check     = true
          }}
        }}
        resource "terraform_data" "one" {{ input = "applied" }}
    """)
    run("tofu", "init")
    run("tofu", "apply", "-auto-approve")
    assert (keys_in(client, bucket), b"applied" in read(client, bucket, "state")) == (["state"], True)
    client.put_object(Bucket=bucket, Key="state.tflock", Body=json.dumps({"ID": "held-by-another"}))
    assert "held-by-another" in run("tofu", "destroy", "-auto-approve", succeeds=False)
    run("tofu", "force-unlock", "-force", "held-by-another")
    run("tofu", "destroy", "-auto-approve")
    assert b"applied" not in read(client, bucket, "state")


def test_curl_which_signs_the_query_as_it_is_typed(run, site, bucket):
    def curl(path, *arguments):
        user = ":".join(run.environment[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
        signing = ("--aws-sigv4", "aws:amz:any:s3", "--user", user, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD")
        return run("curl", "--silent", "--fail", *signing, *arguments, f"{site.url}/{bucket}{path}")

    curl("/a%20b", "-X", "PUT", "--data-binary", "content")
    curl("/copy", "-X", "PUT", "-H", f"x-amz-copy-source: {bucket}/a+b")  # as s5cmd spells a space
    assert "<Key>copy</Key>" in curl("?prefix=c&list-type=2")
    assert curl("/copy") == "content"
