"""Versions are kept, copied, counted and healed like live blobs."""

import os
from uuid import uuid4

import pytest

from shared.wire.replication import BATCH_COUNT, SMALL_BLOB
from tests.support.damage import flip_a_byte
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually


def history(site, type, prefix="", **options):
    return [(version.id, version.state) for version in site.client.versions(type, prefix, **options)]


def test_replaced_and_deleted_blobs_stay_at_both_sites(pair, primary, versioned):
    ci = primary.client.add_token(f"{versioned}-ci", "write")
    contents = [b"one", os.urandom(SMALL_BLOB + 1), b"three"]
    blobs = [primary.client.put(versioned, "key", content) for content in contents]
    with primary.http_with(ci.token) as http:
        assert http.delete(f"blobs/{versioned}/key").status_code == 204
    pair.settle()

    for site in pair:
        versions = list(site.client.versions(versioned))
        assert [(each.id, each.state) for each in versions] == [(blob.id, "version") for blob in reversed(blobs)]
        assert [(each.deleted_by, each.replaced) for each in versions] == [(ci.name, False), *[("admin", True)] * 2]
        assert [site.client.get(versioned, "key", version=blob.id, local=True) for blob in blobs] == contents
        assert (site.counts(versioned)["count"], site.live_keys(versioned)) == (3, [])
        assert not list(site.client.trash(versioned))
        assert problem_of(site.http.get(f"blobs/{versioned}/key")) == (404, "not_found")
        for key, id in (("other", blobs[0].id), ("key", uuid4())):
            assert site.http.head(f"blobs/{versioned}/{key}", params={"version": str(id)}).status_code == 404
    assert primary.client.restore(versioned, key="key").count == 1
    assert primary.client.get(versioned, "key") == b"three"


def test_deleting_the_live_version_makes_the_one_before_live(pair, primary, secondary, versioned):
    first, second, third = (primary.client.put(versioned, "key", content) for content in (b"1", b"2", b"3"))
    primary.client.delete(versioned, "key", version=second.id)
    primary.client.delete(versioned, "key", version=third.id)
    pair.settle()
    for site in pair:
        assert (site.contents(versioned), history(site, versioned)) == ({"key": b"1"}, [(first.id, "live")])
    assert history(primary, versioned, trash=True) == [(first.id, "live"), (third.id, "trash"), (second.id, "trash")]
    assert problem_of(primary.http.delete(f"blobs/{versioned}/key?version={third.id}")) == (404, "not_found")
    assert primary.client.restore(versioned, id=second.id, replace=True).count == 1
    assert history(primary, versioned) == [(second.id, "live"), (first.id, "version")]


def test_an_upload_that_changes_nothing_makes_no_version(primary, versioned):
    first, repeated = (primary.client.put(versioned, "key", b"1") for _ in range(2))
    described = primary.client.put(versioned, "key", b"1", metadata={"a": "1"})
    assert first.id == repeated.id != described.id
    assert [version.metadata for version in primary.client.versions(versioned)] == [{"a": "1"}, {}]
    primary.client.change_type(versioned, retention={"mode": "governance", "seconds": 60})
    primary.client.put(versioned, "key", b"1", metadata={"a": "1"})
    assert [version.lock_mode for version in primary.client.versions(versioned)] == ["governance", None, None]


def test_switching_versioning_off_keeps_the_versions(primary, type):
    first = primary.client.put(type, "key", b"1")
    primary.client.change_type(type, versioning=True)
    primary.client.delete(type, "key")
    primary.client.change_type(type, versioning=False)
    second, third = (primary.client.put(type, "key", content) for content in (b"2", b"3"))
    assert history(primary, type, trash=True) == [(third.id, "live"), (second.id, "trash"), (first.id, "version")]


def test_versions_are_listed_in_pages_and_within_a_tokens_reach(primary, versioned):
    keys = ["a", "a-b", "a/b", "a/c", "b"]
    ids = {key: [primary.client.put(versioned, key, b"%d" % n).id for n in range(3)][::-1] for key in keys}
    primary.client.delete(versioned, "a/b")
    for limit in (1, 2, 4):
        listed, query = [], {"prefix": "a", "limit": limit}
        while query.get("cursor", True):
            page = primary.http.get(f"versions/{versioned}", params=query).json()
            listed, query["cursor"] = listed + [item["id"] for item in page["items"]], page["next_cursor"]
        assert listed == [str(id) for key in ("a", "a/b", "a/c") for id in ids[key]]
    assert [id for id, _ in history(primary, versioned, "a", exact=True)] == ids["a"]

    cursor = primary.http.get(f"versions/{versioned}", params={"limit": 1}).json()["next_cursor"]
    with primary.http_with(primary.client.add_token(versioned, "write", prefix="b").token) as http:
        assert http.get(f"versions/{versioned}").status_code == 403
        items = http.get(f"versions/{versioned}", params={"prefix": "b", "cursor": cursor}).json()["items"]
        assert {item["key"] for item in items} == {"b"}
        for method in ("GET", "DELETE"):
            assert http.request(method, f"blobs/{versioned}/b?version={ids['a'][1]}").status_code == 404


def test_put_keeps_the_settings_that_it_leaves_out(primary, type):
    retention = {"mode": "Governance", "seconds": 5}
    assert problem_of(primary.http.patch(f"types/{type}", json={"retention": retention})) == (422, "invalid_request")
    settings = primary.client.change_type(type, versioning=True, keep_versions=60, retention=retention)
    assert primary.client.put_type(type) == settings
    assert problem_of(primary.http.patch(f"types/{type}", json={"versioning": False})) == (422, "invalid_request")


def test_old_versions_go_to_the_trash_unless_they_are_locked(pair, primary, versioned):
    old, held, live = (primary.client.put(versioned, "key", content) for content in (b"1", b"2", b"3"))
    gone = primary.client.put(versioned, "gone", b"4")
    primary.client.delete(versioned, "gone")
    primary.client.lock(versioned, key="key", version=held.id, legal_hold=True)
    pair.settle()
    primary.client.change_type(versioned, keep_versions=1)
    for site in pair:
        eventually(lambda site=site: history(site, versioned) == [(live.id, "live"), (held.id, "version")])
        assert [(blob.id, blob.deleted_by) for blob in site.client.trash(versioned)] == [
            (blob.id, "admin") for blob in (gone, old)
        ]
        eventually(lambda site=site: not site.sql("SELECT FROM blobs WHERE type = $1 AND is_marker", versioned))


@pytest.mark.long
def test_a_damaged_version_is_found_and_healed_at_either_site(sites):
    primary, secondary = pair = sites.pair(reverify_every="2s")
    primary.client.change_type("upload", versioning=True)
    contents = [b"1", os.urandom(SMALL_BLOB + 1), b"3", b"live"]
    blobs = [primary.client.put("upload", "key", content) for content in contents]
    pair.settle()
    for site, blob, content in zip((primary, primary, secondary), blobs, contents, strict=False):
        flip_a_byte(site.file_of(blob))
        eventually(lambda site=site, blob=blob, content=content: site.file_of(blob).read_bytes() == content)
    pair.settle()


@pytest.mark.long
def test_filters_prunes_and_requests_reach_every_version(sites):
    primary, secondary = pair = sites.pair(trash_retention="0s")
    primary.client.change_type("upload", versioning=True)
    count = BATCH_COUNT + 5
    for content in (b"1", b"2"):
        primary.client.put_archive("upload", archive_of({f"d/{n}": content for n in range(count)}))
    locked = primary.client.checksum("upload", "d/0")
    primary.client.lock("upload", key="d/0", legal_hold=True)
    primary.client.delete("upload", "d/0")
    pair.settle()
    for selection in ({}, {"type": "upload", "prefix": "d"}):
        id = secondary.client.reverify(**selection).id
        assert eventually(lambda id=id: (done := secondary.http.get(f"requests/{id}").json())["done"] and done)[
            "count"
        ] == (2 * count)

    primary.client.control_site("secondary", exclude=["upload/d"])
    primary.client.prune_site("secondary")
    eventually(lambda: secondary.blob_files() == secondary.files_of(locked))
    assert secondary.counts()["excluded_count"] == 2 * count
    assert len(history(secondary, "upload")) == 2 * count
    primary.client.control_site("secondary", exclude=[])
    pair.settle()
    assert (secondary.counts()["verified_count"], len(secondary.blob_files())) == (2 * count, 2 * count)
