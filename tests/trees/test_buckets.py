"""`push` from and `pull` into buckets, on SeaweedFS and MinIO, and on a site's own S3 door."""

import gzip
import json
import os
import secrets
from types import SimpleNamespace

import pytest

from benchmarks.minio import minio
from benchmarks.seaweed import S3Server
from geoblob import Client, GeoblobError, Progress
from shared.environment import flag_in_variable
from shared.settings import Settings
from shared.wire.replication import SMALL_BLOB
from tests.support.flipping import MARK, flipping_relay
from tests.support.machine import assert_one_line_error, free_port, program
from tests.support.manual import commands_in, filled_in
from tests.support.s3_clients import MIB, boto, keys_in, new_keys, read, upload_parts

PARTS = [os.urandom(5 * MIB), os.urandom(6 * MIB), b"end"]
HEADERS = {
    "ContentType": "text/x-mine",
    "CacheControl": "max-age=5",
    "ContentDisposition": 'attachment; filename="a b"',
    "ContentEncoding": "gzip",
    "ContentLanguage": "de",
    "Metadata": {"commit": "9fc"},
}
each_server = pytest.mark.parametrize(
    "server", ["door", *(pytest.param(name, marks=pytest.mark.long) for name in ("s3", "minio_server"))], indirect=True
)


@pytest.fixture(scope="module")
def minio_server(tmp_path_factory):
    with minio(program("minio"), tmp_path_factory.mktemp("minio"), free_port()) as server:
        yield server


@pytest.fixture
def door(primary):
    keys = new_keys(primary)
    return S3Server(primary.url, keys.access_key_id, keys.secret_access_key, "upload")


@pytest.fixture
def server(request):
    return request.getfixturevalue(getattr(request, "param", "door"))


@pytest.fixture
def bucket(server, monkeypatch):
    """A new folder in the server's bucket, which the AWS variables lead to."""
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    keys = SimpleNamespace(access_key_id=server.key, secret_access_key=server.secret)
    api = boto(server.endpoint, keys, request_checksum_calculation="when_required")
    folder = secrets.token_hex(4)

    def put(name, content, **more):
        api.put_object(Bucket=server.bucket, Key=f"{folder}/{name}", Body=content, **more)

    def contents(under=folder):
        found = keys_in(api, server.bucket, Prefix=f"{under}/")
        return {key.partition("/")[2]: read(api, server.bucket, key) for key in found}

    def put_in_parts(name, parts):
        api.complete_multipart_upload(**upload_parts(api, server.bucket, f"{folder}/{name}", parts))

    url = f"s3://{server.bucket}/{folder}"
    helpers = {"put": put, "put_in_parts": put_in_parts, "contents": contents}
    yield SimpleNamespace(api=api, name=server.bucket, folder=folder, url=url, **helpers)
    api.close()


@pytest.fixture
def spoiler(server, bucket, proxy, monkeypatch):
    """A proxy in front of the bucket."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.aim_at(server.endpoint))
    return proxy


def report_of(result):
    assert result.stderr == ""
    report = json.loads(result.stdout)
    return report["copied"], report["unchanged"], report["deleted"], report["unchecked"]


@pytest.mark.long
@each_server
def test_in_and_out_with_headers_and_then_only_changes(primary, type, bucket):
    objects = {"a/x": b"1", "a-b": b"2", "a.txt": b"", "é +%&?#": b"3", "large": os.urandom(SMALL_BLOB + 1)}
    for name, content in objects.items():
        bucket.put(name, content)
    bucket.put("zipped", objects.setdefault("zipped", gzip.compress(b"text")), **HEADERS, Tagging="a=b%20c")
    bucket.put("crc", objects.setdefault("crc", b"4"), ChecksumAlgorithm="CRC32")
    bucket.put_in_parts("parts", PARTS)
    objects["parts"] = b"".join(PARTS)
    push = ("push", bucket.url, f"{type}/in", "--delete", "--json")
    pull = ("pull", f"{type}/in", f"{bucket.url}-out/", "--delete", "--json")

    assert [report_of(primary.run(*words)) for words in (push, pull)] == [(8, 0, 0, 0)] * 2
    assert primary.contents(type) == {f"in/{name}": content for name, content in objects.items()}
    assert bucket.contents(f"{bucket.folder}-out") == objects
    copy = {"Bucket": bucket.name, "Key": f"{bucket.folder}-out/zipped"}
    assert bucket.api.head_object(**copy).items() >= HEADERS.items()
    assert bucket.api.get_object_tagging(**copy)["TagSet"] == [{"Key": "a", "Value": "b c"}]
    assert [report_of(primary.run(*words, *more)) for words in (push, pull) for more in ([], ["-c"])] == [
        (0, 8, 0, 0)
    ] * 4

    bucket.put("a-b", b"5")
    bucket.api.delete_object(Bucket=bucket.name, Key=f"{bucket.folder}/a.txt")
    for words in (push, pull):
        assert report_of(primary.run(*words, "--dry-run")) == report_of(primary.run(*words)) == (1, 6, 1, 0)
    assert bucket.contents(f"{bucket.folder}-out") == bucket.contents()


def flip_a_byte_of(name):
    def rule(exchange):
        if exchange.path.endswith(name) and (body := bytearray(b"".join(exchange.body))):
            body[-1] ^= 1
            exchange.body = [body]

    return rule


@each_server
@pytest.mark.parametrize("kind", ["plain", "large", "parts", "CRC32C", "SHA256"])
def test_damaged_bytes_are_never_stored(primary, type, bucket, spoiler, kind):
    bucket.put("good", b"1")
    if kind == "parts":
        bucket.put_in_parts("bad", PARTS)
    else:
        bucket.put(
            "bad", PARTS[0] if kind == "large" else b"2", **({"ChecksumAlgorithm": kind} if kind.isupper() else {})
        )
    spoiler.rule = flip_a_byte_of("bad")
    [failure] = primary.client.push(bucket.url, type).failures
    assert (failure.name, "do not match" in failure.reason, primary.live_keys(type)) == (
        f"{bucket.url}/bad",
        True,
        ["good"],
    )


@each_server
def test_an_object_that_changes_or_cannot_be_read_is_listed_and_holds_up_deletes(primary, type, bucket, spoiler):
    for name in ("changes", "goes", "forbidden", "stays"):
        bucket.put(name, b"old")
    primary.client.put(type, "surplus", b"")

    def meanwhile(path):
        if path.endswith("changes"):
            bucket.put("changes", b"new")
        if path.endswith("goes"):
            bucket.api.delete_object(Bucket=bucket.name, Key=f"{bucket.folder}/goes")

    spoiler.before = meanwhile
    spoiler.rule = lambda exchange: exchange.path.endswith("forbidden") and setattr(exchange, "status", 403)
    result = primary.run("push", bucket.url, type, "--delete")
    assert (result.returncode, result.stdout) == (1, "Pushed 1 file (3 B), 3 not copied.\n")
    assert [
        word in line
        for word, line in zip(["changed", "403", "deleted", "Nothing deleted"], result.stderr.splitlines(), strict=True)
    ] == [True] * 4
    assert primary.live_keys(type) == ["stays", "surplus"]


def test_a_broken_download_goes_on_from_where_it_broke(primary, type, bucket, spoiler):
    bucket.put("large", PARTS[1])
    ranges = []

    def cut(exchange):
        if exchange.path.endswith("large"):
            ranges.append(exchange.request_headers.get("range"))
            exchange.body = [b"".join(exchange.body)[: 4 * MIB]]

    spoiler.rule = cut
    assert primary.client.push(bucket.url, type).failures == []
    assert (primary.contents(type), ranges) == ({"large": PARTS[1]}, [None, f"bytes={4 * MIB}-"])


@pytest.mark.long
def test_an_interrupted_run_is_finished_by_the_next(primary, type, bucket, monkeypatch):
    class Interrupter(Progress):
        def __init__(self, has_begun):
            self.has_begun = has_begun

        def moved(self, size):
            if self.has_begun():
                raise KeyboardInterrupt

    for module in ("push", "pull"):
        monkeypatch.setattr(f"geoblob.client.buckets.{module}._THREADS", 1)
    for name in "abc":
        bucket.put(name, PARTS[0])
    runs = {
        lambda **more: primary.client.push(bucket.url, type, **more): lambda: primary.live_keys(type),
        lambda **more: primary.client.pull(type, "", f"{bucket.url}-out", **more): lambda: bucket.contents(
            f"{bucket.folder}-out"
        ),
    }
    for run, has_begun in runs.items():
        with pytest.raises(KeyboardInterrupt):
            run(progress=Interrupter(has_begun))
        assert ((report := run()).copied, report.unchanged) == (2, 1)


def test_keys_that_only_s3_allows_go_in_and_only_plain_ones_out(primary, type, bucket):
    objects = {"dir/": b"", "a//b": b"1", "../up": PARTS[0], "line\nbreak": b"2", "": b""}
    for name, content in objects.items():
        bucket.put(name, content)
    assert primary.client.push(bucket.url, type, "in").copied == 5
    failures = primary.client.pull(type, "in", f"{bucket.url}-out").failures
    assert [failure.name for failure in failures] == ["in/../up", "in/a//b"]
    assert bucket.contents(f"{bucket.folder}-out") == {"dir/": b"", "line\nbreak": b"2"}


@each_server
def test_a_very_large_blob_goes_out_in_parts(primary, type, bucket, monkeypatch):
    monkeypatch.setattr("geoblob.client.buckets.writing.IN_PARTS_FROM", 8 * MIB)
    monkeypatch.setattr("geoblob.client.buckets.writing.PART_SIZE", 5 * MIB + 1)
    primary.client.put(type, "large", content := b"".join(PARTS), metadata={"by": "me"})
    assert [primary.client.pull(type, "large", f"{bucket.url}/").copied for _ in range(2)] == [1, 0]
    assert bucket.contents() == {"large": content}
    primary.client.push(f"{bucket.url}/large", type, "back")
    assert primary.client.checksum(type, "back/large").metadata == {"by": "me"}


@each_server
@pytest.mark.parametrize("size", [1, SMALL_BLOB + 1])
def test_a_blob_that_is_damaged_on_its_way_down_makes_no_object(primary, type, bucket, proxy, size):
    primary.client.put(type, "bad", bytes(size))
    proxy.rule = flip_a_byte_of("bad?local=false")
    with Client(proxy.aim_at(primary.url), primary.token) as client:
        [failure] = client.pull(type, "", bucket.url).failures
    assert ("SHA-256" in failure.reason, bucket.contents()) == (True, {})


@each_server
@pytest.mark.parametrize("size", [1, SMALL_BLOB, 8 * MIB])
def test_a_blob_that_is_damaged_on_its_way_up_makes_no_object(primary, type, server, bucket, monkeypatch, size):
    monkeypatch.setattr("geoblob.client.buckets.writing.IN_PARTS_FROM", 8 * MIB)
    monkeypatch.setattr("geoblob.client.buckets.pull._THREADS", 1)
    primary.client.put(
        type, "a good one", good := os.urandom(SMALL_BLOB + 1)
    )  # its answer tells what the server checks
    primary.client.put(type, "bad", MARK + bytes(size))
    with flipping_relay(server.endpoint) as relay:
        relay.flips = 100
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        [failure] = primary.client.pull(type, "", bucket.url).failures
    assert (failure.name, bucket.contents()) == ("bad", {"a good one": good})


def test_the_guards_and_patterns_of_folders_apply(primary, type, bucket):
    primary.client.put(type, "surplus", b"")
    primary.client.put(type, "spared.tmp", b"")
    assert_one_line_error(primary.run("push", bucket.url, type, "--delete"), "no object")
    bucket.put("only a folder/", b"")
    assert_one_line_error(primary.run("push", bucket.url, type, "--delete", "--exclude", "only*"), "only folders")
    bucket.api.delete_object(Bucket=bucket.name, Key=f"{bucket.folder}/only a folder/")
    for name in ("a", "b.tmp"):
        bucket.put(name, b"1")
    mirror = ("--delete", "--exclude", "*.tmp")
    assert_one_line_error(primary.run("push", bucket.url, type, *mirror, "--max-delete", "0"), "max-delete")
    assert primary.run("push", bucket.url, type, *mirror, "--wait", "1").returncode == 0
    assert primary.live_keys(type) == ["a", "spared.tmp"]
    bucket.put("c", b"")
    assert_one_line_error(primary.run("pull", type, bucket.url, *mirror, "--max-delete", "0"), "max-delete")
    assert (primary.run("pull", type, bucket.url, *mirror).returncode, [*bucket.contents()]) == (0, ["a", "b.tmp"])


def test_each_mistake_in_the_settings_is_named(primary, type, bucket, monkeypatch):
    assert_one_line_error(primary.run("push", "s3://", type), "s3://BUCKET", status=2)
    assert_one_line_error(primary.run("push", "s3://absent", type), "NoSuchBucket")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a wrong secret")
    assert_one_line_error(result := primary.run("push", bucket.url, type), "SignatureDoesNotMatch")
    assert "a wrong secret" not in result.stderr
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(GeoblobError, match="Cannot reach the bucket's server"):
        primary.client.push(bucket.url, type)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert_one_line_error(primary.run("push", bucket.url, type), "AWS_ACCESS_KEY_ID", status=2)


@pytest.mark.long
@pytest.mark.parametrize("server", ["minio_server"], indirect=True)
def test_the_guide_from_minio_to_geoblob(primary, type, server, bucket):
    places = {"http://minio.example:9000": server.endpoint, "MINIO_KEY": server.key, "MINIO_SECRET": server.secret}
    places |= {"s3://reports": bucket.url, "reports": f"{type}_new"}

    def follow(heading):
        for command, *words in (filled_in(line, places) for line in commands_in("from-minio.md", heading)):
            if command == "export":
                assert dict(word.split("=") for word in words) == server.variables
            else:
                assert (result := primary.run(*words)).returncode == 0, result.stderr

    bucket.put("old", b"1")
    follow("1. Copy the bucket")
    bucket.put("meanwhile", b"2")
    follow("2. Switch over")
    primary.client.put(f"{type}_new", "old", b"3")
    follow("Going back")
    assert bucket.contents() == {"meanwhile": b"2", "old": b"3"}


def test_the_flag_for_instance_credentials_means_the_same_as_at_a_site(primary, type, monkeypatch):
    variable = "GEOBLOB_S3_INSTANCE_CREDENTIALS"
    for value in ("", "0", "off", "1", "True", "y", "t"):
        monkeypatch.setenv(variable, value)
        assert flag_in_variable(variable) == Settings().s3_instance_credentials
    for name, value in {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret", "ENDPOINT_URL": primary.url}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv(variable, "ture")
    assert_one_line_error(primary.run("push", "s3://bucket", type), variable, status=2)
