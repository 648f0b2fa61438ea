"""A proxy answers a poll of the feed with a page from earlier."""

import json

import pytest

from tests.support.waiting import eventually


@pytest.mark.long
@pytest.mark.parametrize("primary_names_the_cursor", [True, False], ids=["current", "0.1.0"])
def test_an_old_page_brings_no_deleted_blob_back(sites, proxy, primary_names_the_cursor):
    primary, secondary = pair = sites.pair(through=proxy)
    pages, replays = [], []

    def keep(exchange):
        if exchange.route == "changes":
            exchange.body = [b"".join(exchange.body)]
            pages.append(json.loads(exchange.body[0]))

    def replay(exchange):
        if exchange.route == "changes":
            exchange.headers.pop("content-length")
            exchange.status, exchange.body = 429 if len(replays) % 2 else 200, [json.dumps(old).encode()]
            replays.append(exchange.status)

    proxy.rule = keep
    primary.client.put("upload", "key", b"1")
    pair.settle()
    [old] = [page for page in pages if page["items"]]
    if not primary_names_the_cursor:
        del old["cursor"]
    primary.client.delete("upload", "key")
    pair.settle()
    position = secondary.status()["position"]

    proxy.rule = replay
    primary.client.put("upload", "other", b"2")
    eventually(lambda: len(replays) >= 4)
    assert (secondary.live_keys(), secondary.status()["position"]) == ([], position)
    assert secondary.problems() == {"primary_unreachable"}

    proxy.behave()
    pair.settle()
    assert secondary.contents() == {"other": b"2"}


@pytest.mark.long
def test_a_page_for_a_later_cursor_skips_no_change(sites, proxy):
    primary, secondary = pair = sites.pair(through=proxy)
    secondary.stop()
    primary.client.put("upload", "first", b"1")
    with primary.http_with(pair.site_token) as http:
        primary.status()
        cursor = http.get("replication/changes").json()["next_cursor"]
        primary.client.put("upload", "second", b"2")
        primary.status()
        later = http.get("replication/changes", params={"cursor": cursor}).content

    def swap(exchange):
        if exchange.route == "changes":
            exchange.headers.pop("content-length")
            exchange.body = [later]

    proxy.rule = swap
    secondary.start()
    eventually(lambda: "another page" in json.dumps(secondary.status()["problems"]))
    proxy.behave()
    pair.settle()
    assert secondary.live_keys() == ["first", "second"]
