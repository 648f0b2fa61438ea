"""Conditional writes, repeated uploads, and the time that caches go by."""

import os
import time
from email.utils import formatdate, parsedate_to_datetime

import pytest

from tests.support.damage import back_up, flip_a_byte
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually

PAST = "Sat, 01 Jan 2000 00:00:00 GMT"


def last_modified(site, path):
    return site.http.head(path).raise_for_status().headers["last-modified"]


def wait_for_the_second_after(date):
    eventually(lambda: time.time() > parsedate_to_datetime(date).timestamp() + 1)


def test_if_unmodified_since_guards_a_put_and_a_delete(primary, type):
    path, stale = f"blobs/{type}/key", {"If-Unmodified-Since": PAST}
    first = primary.http.put(path, content=b"1", headers=stale).raise_for_status()
    for content in (b"2", iter([b"2"])):
        assert problem_of(primary.http.put(path, content=content, headers=stale)) == (412, "precondition_failed")
    assert problem_of(primary.http.delete(path, headers=stale)) == (412, "precondition_failed")
    assert primary.client.get(type, "key") == b"1"

    assert primary.http.put(path, content=b"3", headers=stale | {"If-Match": first.headers["etag"]}).status_code == 200
    assert primary.http.delete(path, headers={"If-Unmodified-Since": last_modified(primary, path)}).status_code == 204


def test_a_condition_on_a_second_line_counts(primary, type):
    etag = primary.http.put(f"blobs/{type}/key", content=b"1").headers["etag"]
    lines = [("If-None-Match", '"other"'), ("If-None-Match", etag)]
    assert primary.http.put(f"blobs/{type}/key", content=b"2", headers=lines).status_code == 412
    assert primary.http.get(f"blobs/{type}/key", headers=lines).status_code == 304


@pytest.mark.parametrize("condition", [{"If-None-Match": "*"}, {"If-Match": '"x"'}, {"If-Unmodified-Since": PAST}])
def test_a_write_to_many_keys_does_not_ignore_a_condition(primary, type, condition):
    primary.client.put(type, "key", b"1")
    for path, body in {
        f"blobs/{type}": {"content": archive_of({"key": b"2"})},
        "trash": {"json": {"type": type, "prefix": ""}},
        "trash/restore": {"json": {"type": type, "replace": True}},
    }.items():
        assert problem_of(primary.http.post(path, headers=condition, **body)) == (422, "invalid_request")
    assert primary.client.get(type, "key") == b"1"


@pytest.mark.parametrize("in_one_second", [False, True])
def test_a_cache_does_not_keep_the_version_that_a_restore_replaced(pair, primary, type, in_one_second):
    path = f"blobs/{type}/key"
    primary.client.put(type, "key", b"good")
    wait_for_the_second_after(last_modified(primary, path))
    primary.client.put(type, "key", b"bad")
    cached = last_modified(primary, path)
    assert primary.http.get(path, headers={"If-Modified-Since": cached}).status_code == 304
    if not in_one_second:
        wait_for_the_second_after(cached)
    primary.client.restore(type, key="key", replace=True)
    pair.settle()
    for site in pair:
        again = site.http.get(path, headers={"If-Modified-Since": cached})
        assert again.content == b"good"
        assert parsedate_to_datetime(again.headers["last-modified"]) >= parsedate_to_datetime(cached)


@pytest.mark.long
@pytest.mark.parametrize("how", ["restore", "force"])
def test_last_modified_does_not_go_back_when_a_site_loses_the_newest_version(sites, postgres, how):
    primary, secondary = pair = sites.pair()
    primary.client.put("upload", "key", b"old")
    pair.settle()
    backup = back_up(primary, postgres) if how == "restore" else secondary.stop()
    primary.client.put("upload", "key", b"new")
    cached = {"If-Modified-Since": formatdate(usegmt=True)}
    if how == "restore":
        pair.settle()
    primary.stop()
    wait_for_the_second_after(cached["If-Modified-Since"])
    if how == "restore":
        primary.start(database_url=backup)
    else:
        secondary.start().client.promote(force=True)
    for site in pair if how == "restore" else [secondary]:
        eventually(lambda site=site: site.http.get("blobs/upload/key", headers=cached).content == b"old")


@pytest.mark.long
def test_last_modified_does_not_go_back_in_the_middle_of_a_relisting(sites, postgres, proxy):
    primary, secondary = pair = sites.pair(through=proxy)
    primary.client.put("upload", "key", b"old")
    pair.settle()
    backup = back_up(primary, postgres)
    primary.client.put("upload", "key", b"new")
    primary.client.put("upload", "forgotten", b"so that the relisting has a blob to ask about")
    pair.settle()
    cached = last_modified(secondary, "blobs/upload/key")
    primary.stop()
    wait_for_the_second_after(cached)

    def keep_it_from_ending(exchange):
        if exchange.route == "known":
            exchange.status, exchange.headers, exchange.body = 502, {}, []

    proxy.rule = keep_it_from_ending
    primary.start(database_url=backup)
    eventually(lambda: secondary.http.get("blobs/upload/key").content == b"old")
    assert secondary.http.get("blobs/upload/key", headers={"If-Modified-Since": cached}).content == b"old"
    assert secondary.status()["relisting"]


@pytest.mark.parametrize("size", [5, 200_000], ids=["grouped", "streamed"])
def test_a_create_token_may_repeat_an_upload_whose_answer_was_lost(pair, primary, type, size):
    content, path = os.urandom(size), f"blobs/{type}/key"
    with primary.http_with(primary.client.add_token(type, "create").token) as http:
        first = http.put(path, content=content, headers={"Geoblob-Meta-Try": "1"})
        pair.settle()
        before, position = primary.client.checksum(type, "key"), primary.status()["position"]

        for body in (content, iter([content])):
            again = http.put(path, content=body, headers={"Geoblob-Meta-Try": "2"})
            assert (again.status_code, again.json()) == (200, first.json())
        assert http.post(f"blobs/{type}", content=archive_of({"key": content})).json()["stored"] == 1
        for other in (bytes(size), iter([b"other"]), b"shorter"):
            assert problem_of(http.put(path, content=other)) == (403, "forbidden")
        assert (primary.client.checksum(type, "key"), primary.status()["position"]) == (before, position)
        assert primary.temporary_files() == []


def test_a_create_tokens_repeat_heals_a_copy_that_is_known_to_be_bad(sites):
    primary = sites.new("primary").start()
    flip_a_byte(primary.file_of(primary.client.put("upload", "key", b"content")))
    assert primary.http.get("blobs/upload/key").status_code == 503
    with primary.http_with(primary.client.add_token("ci", "create").token) as http:
        assert http.put("blobs/upload/key", content=b"content").status_code == 200
        assert http.get("blobs/upload/key").content == b"content"
