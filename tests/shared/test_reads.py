"""What both roles serve alike."""

import base64
import hashlib
import subprocess

import pytest

from tests.support.machine import program, write_tree
from tests.support.sites import archive_of, problem_of

CONTENT = b"0123456789"
SHA256 = hashlib.sha256(CONTENT)
ETAG = f'"{SHA256.hexdigest()}"'


@pytest.fixture(params=["primary", "secondary"])
def site(request, pair):
    return getattr(pair, request.param)


@pytest.fixture(scope="module")
def path(pair):
    pair.primary.client.put("lfs_object", "digits", CONTENT, content_type="text/html", metadata={"by": "Zoë"})
    pair.settle()
    return "blobs/lfs_object/digits?local=true"


@pytest.mark.long
def test_get_and_head_describe_the_blob(site, path):
    got, head = site.http.get(path), site.http.head(path)
    assert (got.content, head.content) == (CONTENT, b"")
    for response in (got, head):
        assert response.headers["etag"] == ETAG
        assert response.headers["repr-digest"] == f"sha-256=:{base64.b64encode(SHA256.digest()).decode()}:"
        assert response.headers["geoblob-site"] == site.role
        assert response.headers["geoblob-meta-by"] == "Zoë"
        assert (response.headers["content-length"], response.headers["content-type"]) == ("10", "text/html")
        assert "sandbox" in response.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("range", "content", "content_range"),
    [
        ("bytes=2-4", b"234", "bytes 2-4/10"),
        ("bytes=7-", b"789", "bytes 7-9/10"),
        ("bytes=-2", b"89", "bytes 8-9/10"),
        ("bytes=-99", CONTENT, "bytes 0-9/10"),
        ("bytes=9-99999999999999999999999", b"9", "bytes 9-9/10"),
        ("bytes=4-2", CONTENT, None),
        ("bytes=0-1,4-5", CONTENT, None),
        ("lines=1-2", CONTENT, None),
    ],
)
def test_ranges(site, path, range, content, content_range):
    response = site.http.get(path, headers={"Range": range})
    assert response.status_code == (206 if content_range else 200)
    assert (response.content, response.headers.get("content-range")) == (content, content_range)


@pytest.mark.parametrize("range", ["bytes=10-", "bytes=-0"])
def test_a_range_past_the_end(site, path, range):
    response = site.http.get(path, headers={"Range": range})
    assert problem_of(response) == (416, "range_not_satisfiable")
    assert response.headers["content-range"] == "bytes */10"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"If-None-Match": f'"other", W/{ETAG}'}, 304),
        ({"If-None-Match": "*"}, 304),
        ({"If-None-Match": '"other"', "If-Modified-Since": "Fri, 01 Jan 2100 00:00:00 GMT"}, 200),
        ({"If-Modified-Since": "Fri, 01 Jan 2100 00:00:00 GMT"}, 304),
        ({"If-Modified-Since": "yesterday"}, 200),
        ({"If-Unmodified-Since": "Sat, 01 Jan 2000 00:00:00 GMT"}, 412),
        ({"If-Match": ETAG}, 200),
        ({"If-Match": f"W/{ETAG}"}, 412),
        ({"If-Range": ETAG, "Range": "bytes=1-"}, 206),
        ({"If-Range": '"other"', "Range": "bytes=1-"}, 200),
    ],
)
def test_conditions(site, path, headers, status):
    assert site.http.get(path, headers=headers).status_code == status


def test_a_prefix_matches_whole_segments(pair, site, type):
    pair.primary.client.put_archive(
        type, archive_of(dict.fromkeys(["a/b", "a/b/c", "a/bc", "a/b-c", "a/b0", "a%"], b""))
    )
    pair.settle()
    for prefix, keys in {"a/b": ["a/b", "a/b/c"], "a/b/": ["a/b", "a/b/c"], "a%": ["a%"], "_": []}.items():
        page = site.http.get(f"blobs/{type}", params={"prefix": prefix}).json()
        assert ([item["key"] for item in page["items"]], page["next_cursor"]) == (keys, None)


@pytest.mark.parametrize(
    ("request_path", "problem"),
    [
        ("blobs/upload/absent", (404, "not_found")),
        ("checksums/upload/absent", (404, "not_found")),
        ("blobs/absent/key", (404, "unknown_type")),
        ("blobs/absent", (404, "unknown_type")),
        ("checksums/absent?format=sha256sum", (404, "unknown_type")),
        ("blobs/upload?cursor=nonsense", (422, "invalid_cursor")),
        ("blobs/upload?cursor=eyJrZXkiOiAiXHUwMDAwIn0", (422, "invalid_cursor")),
        ("blobs/upload?cursor=WzFd", (422, "invalid_cursor")),
        ("blobs/upload?limit=0", (422, "invalid_request")),
        ("blobs/upload?limit=10001", (422, "invalid_request")),
        ("blobs/upload?prefix=%00", (422, "invalid_key")),
        ("blobs/upload?prefix=%FF", (422, "invalid_key")),
        ("checksums/upload?verification_state=fine", (422, "invalid_request")),
        ("checksums/upload?verified_before=0001-01-01T00:00:00%2B10:00", (422, "invalid_request")),
        ("nowhere", (404, "not_found")),
    ],
)
def test_bad_reads(site, request_path, problem):
    assert problem_of(site.http.get(request_path)) == problem


def test_checksums_show_this_sites_verification(pair, site, type):
    blob = pair.primary.client.put(type, "key", CONTENT)
    pair.settle()
    found = site.client.checksum(type, "key")
    assert (found.id, found.verification_state, found.verification_checksum) == (blob.id, "succeeded", blob.sha256)
    assert list(site.client.checksums(type, verification_state="succeeded")) == [found]
    assert list(site.client.checksums(type, verification_state="failed")) == []
    assert list(site.client.checksums(type, verified_before=found.verified_at)) == []
    assert list(site.client.checksums(type, verified_before=site.client.status().as_of)) == [found]


def test_sha256sum_accepts_the_manifest(pair, site, type, tmp_path):
    files = {"plain": b"1", "with space": b"2", "back\\slash": b"3", "-": b"4", "dir/é": b""}
    pair.primary.client.put_archive(type, archive_of(files))
    pair.settle()
    manifest = site.http.get(f"checksums/{type}?format=sha256sum").content
    command = [program("sha256sum"), "--check", "--strict"]
    checked = subprocess.run(command, input=manifest, cwd=write_tree(tmp_path, files), capture_output=True, check=True)
    assert checked.stdout.count(b": OK") == len(files)
