import base64
import hashlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually


def digest_header(content, algorithm="sha256"):
    return {
        "Content-Digest": f"sha-{algorithm[3:]}=:{base64.b64encode(hashlib.new(algorithm, content).digest()).decode()}:"
    }


@contextmanager
def raw_put(site, path, headers, body=b""):
    with socket.create_connection(("127.0.0.1", site.port), timeout=30) as connection:
        head = f"PUT /api/v1/{path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {site.token}\r\n{headers}\r\n\r\n"
        connection.sendall(head.encode() + body)
        yield connection


@pytest.mark.long
def test_a_put_answers_with_the_blob_and_stores_one_plain_file(primary, type):
    headers = {"Content-Type": "text/plain", "Geoblob-Meta-Commit": "9fceb02"}
    response = primary.http.put(f"blobs/{type}/dir/hello.txt", content=b"hello", headers=headers)
    [blob] = primary.client.blobs(type)
    assert (response.status_code, response.json()) == (201, blob.model_dump(mode="json"))
    assert (blob.key, blob.size, blob.sha256) == ("dir/hello.txt", 5, hashlib.sha256(b"hello").hexdigest())
    assert (blob.content_type, blob.metadata, blob.created_by) == ("text/plain", {"commit": "9fceb02"}, "admin")
    assert response.json()["created_at"].endswith("Z")
    assert primary.file_of(blob).read_bytes() == b"hello"


def test_a_body_of_undeclared_length_streams_in(primary, type):
    pieces = [os.urandom(700_000) for _ in range(9)]
    primary.client.put(type, "stream", iter(pieces))
    assert primary.client.get(type, "stream") == b"".join(pieces)


def test_other_bytes_make_a_new_blob_and_keep_the_old_file(primary, type):
    old = primary.client.put(type, "key", b"old")
    response = primary.http.put(f"blobs/{type}/key", content=b"new")
    assert response.status_code == 200
    assert response.json()["id"] != str(old.id)
    assert primary.client.get(type, "key") == b"new"
    assert primary.file_of(old).read_bytes() == b"old"


def test_the_same_bytes_keep_the_id_and_heal_the_file(pair, primary, type):
    first = primary.client.put(type, "key", b"content")
    pair.settle()
    primary.file_of(first).write_bytes(b"damaged")
    again = primary.client.put(type, "key", b"content", metadata={"note": "new"})
    assert (again.id, again.created_at, again.metadata) == (first.id, first.created_at, {"note": "new"})
    assert primary.file_of(first).read_bytes() == b"content"
    pair.settle()
    assert pair.assert_same_blobs(type) == [again]


@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
@pytest.mark.parametrize("body", [bytes, lambda content: iter([content])], ids=["grouped", "streamed"])
def test_content_digest_is_checked(primary, type, algorithm, body):
    files = primary.blob_files()
    wrong = primary.http.put(f"blobs/{type}/key", content=body(b"abc"), headers=digest_header(b"abd", algorithm))
    assert problem_of(wrong) == (422, "digest_mismatch")
    assert (primary.blob_files(), primary.temporary_files()) == (files, [])
    right = primary.http.put(f"blobs/{type}/key", content=body(b"abc"), headers=digest_header(b"abc", algorithm))
    assert right.status_code == 201


def test_conditional_writes(primary, type):
    def put(content, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return primary.http.put(f"blobs/{type}/key", content=content, headers=headers)

    assert problem_of(put(b"0", if_match="*")) == (412, "precondition_failed")
    first = put(b"1", if_none_match="*").raise_for_status()
    assert put(b"2", if_none_match="*").status_code == 412
    assert put(b"3", if_match=first.headers["etag"]).status_code == 200
    assert put(b"4", if_match=first.headers["etag"]).status_code == 412
    assert primary.http.delete(f"blobs/{type}/key", headers={"If-Match": first.headers["etag"]}).status_code == 412
    assert primary.client.get(type, "key") == b"3"


def test_uploads_that_share_a_commit_each_get_their_own_answer(primary, type):
    def create(n):
        return primary.http.put(f"blobs/{type}/{n % 20}", content=b"%d" % n, headers={"If-None-Match": "*"})

    with ThreadPoolExecutor(32) as writers:
        answers = list(writers.map(create, range(100)))
    created = {answer.json()["key"]: b"%d" % n for n, answer in enumerate(answers) if answer.status_code == 201}
    assert sorted(answer.status_code for answer in answers) == [201] * 20 + [412] * 80
    assert {blob.key: primary.client.get(type, blob.key) for blob in primary.client.blobs(type)} == created
    assert primary.temporary_files() == []


def test_a_condition_is_checked_again_at_the_commit(primary, type):
    with raw_put(primary, f"blobs/{type}/key", "Content-Length: 1000000\r\nIf-None-Match: *", b"sl") as slow:
        eventually(primary.temporary_files)
        primary.client.put(type, "key", b"fast")
        slow.sendall(bytes(999_998))
        assert slow.recv(12) == b"HTTP/1.1 412"
    assert primary.client.get(type, "key") == b"fast"


@pytest.mark.parametrize(
    "key", ["", "a//b", "a/", "%2Fa", "%2E", "a/%2E%2E/b", "a%00", "a%0Ab", "a%0A", "%7F", "%C2%85", "%FF", "é" * 513]
)
def test_bad_keys(primary, type, key):
    assert problem_of(primary.http.put(f"blobs/{type}/{key}", content=b"x")) == (422, "invalid_key")
    assert primary.counts(type)["count"] == 0


@pytest.mark.parametrize(
    ("headers", "problem"),
    [
        ({"Content-Digest": "sha-256=abc"}, (422, "invalid_digest")),
        ({"Content-Digest": f"sha-256=:{'ab' * 32}:"}, (422, "invalid_digest")),
        ({"Content-Digest": "md5=:kAFQmDzST7DWlj99KOF/cg==:"}, (422, "invalid_digest")),
        ({"Content-Encoding": "gzip"}, (415, "unsupported_encoding")),
        ({"Content-Range": "bytes 0-0/2"}, (400, "bad_request")),
        ({"Content-Type": "x" * 256}, (422, "invalid_request")),
        ({"Geoblob-Meta-A": "x" * 2048}, (413, "too_large")),
        ({b"Geoblob-Meta-A": b"\xff"}, (422, "invalid_request")),
        ({"Geoblob-Modified-At": "noon"}, (422, "invalid_request")),
    ],
)
def test_bad_headers(primary, type, headers, problem):
    assert problem_of(primary.http.put(f"blobs/{type}/key", content=b"x", headers=headers)) == problem
    assert primary.counts(type)["count"] == 0


def test_an_unknown_type(primary):
    assert problem_of(primary.http.put("blobs/absent/key", content=b"x")) == (404, "unknown_type")
    assert problem_of(primary.http.post("blobs/absent", content=archive_of({"a": b""}))) == (404, "unknown_type")


@pytest.mark.parametrize(
    ("framing", "start"), [("Content-Length: 9000000", b""), ("Transfer-Encoding: chunked", b"900000\r\n")]
)
def test_a_cut_off_upload_stores_nothing(primary, type, framing, start):
    primary.client.put(type, "key", b"before")
    with raw_put(primary, f"blobs/{type}/key", framing, start + bytes(3_000_000)):
        eventually(primary.temporary_files)
    eventually(lambda: not primary.temporary_files())
    assert primary.client.get(type, "key") == b"before"


def test_limits(sites):
    limits = {"max_blob_size": "1KiB", "max_archive_members": 3, "max_archive_size": "2KiB", "silence_timeout": "1s"}
    site = sites.new("primary", **limits).start()
    assert site.http.put("blobs/upload/fits", content=bytes(1024)).status_code == 201
    for refused in (
        site.http.put("blobs/upload/key", content=iter([bytes(1000), bytes(25)])),
        site.http.post("blobs/upload", content=archive_of({"a": bytes(1025)})),
        site.http.post("blobs/upload", content=archive_of(dict.fromkeys("abcd", b""))),
        site.http.post("blobs/upload", content=archive_of(dict.fromkeys("abc", bytes(1000)), "w:gz")),
        site.http.post("trash", content=iter([b" " * 2**20, b"{}"])),
    ):
        assert problem_of(refused) == (413, "too_large")
    with raw_put(site, "blobs/upload/key", f"Content-Length: {2**40}") as declared:
        assert declared.recv(12) == b"HTTP/1.1 413"
    with raw_put(site, "blobs/upload/key", "Content-Length: 5", b"sta") as stalled:
        assert stalled.recv(12) == b"HTTP/1.1 408"
    assert (len(site.blob_files()), site.temporary_files()) == (1, [])


def test_deleting_one_and_many(primary, type):
    primary.client.put_archive(type, archive_of(dict.fromkeys(["a", "b", "c", "d/1", "d/2", "d2"], b"x")))
    assert primary.http.delete(f"blobs/{type}/a").status_code == 204
    assert problem_of(primary.http.delete(f"blobs/{type}/a")) == (404, "not_found")
    assert primary.client.delete_keys(type, ["b", "b", "absent"]) == 1
    assert primary.client.delete_prefix(type, "d") == 2
    assert [blob.key for blob in primary.client.blobs(type)] == ["c", "d2"]
    assert (primary.counts(type)["count"], primary.counts(type)["bytes"]) == (2, 2)


@pytest.mark.parametrize("fields", [{}, {"prefx": "a"}, {"prefix": "", "keys": []}, {"keys": ["a", "\0"]}])
def test_an_unclear_bulk_delete_deletes_nothing(primary, type, fields):
    primary.client.put(type, "a", b"x")
    assert problem_of(primary.http.post("trash", json={"type": type, **fields}))[0] == 422
    assert primary.counts(type)["count"] == 1


@pytest.mark.long
def test_an_upload_that_outlasts_a_shutdown_gets_a_503(sites):
    site = sites.new("primary").start()
    with raw_put(site, "blobs/upload/key", "Content-Length: 1000000", b"slo") as slow:
        eventually(site.temporary_files)
        site.stop()
        assert slow.recv(12) == b"HTTP/1.1 503"
    assert (site.process.poll(), site.temporary_files()) == (0, [])


def test_a_time_with_a_huge_offset_is_no_internal_error(primary, type):
    time = "2020-01-02T00:00:00+23:00"
    answer = primary.http.put(f"blobs/{type}/key", headers={"Geoblob-Modified-At": time})
    assert answer.json()["modified_at"] == "2020-01-01T01:00:00Z"
    assert primary.http.get(f"trash/{type}", params={"deleted_since": time}).status_code == 200


def test_a_wait_for_copies_that_too_few_want_names_the_cause(primary, type):
    primary.client.put(type, "key", b"1")

    def detail(secondaries):
        wait = {"type": type, "keys": ["key"], "secondaries": secondaries, "timeout": 0}
        return primary.http.post("wait", json=wait).json()["detail"]

    assert "wanted at 1" in detail(2)
    primary.client.change_type(type, replication_enabled=False)
    assert "wanted at 0" in detail(2)
