from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import asyncpg
import pytest

from shared.wire.frames import Answer, Frame, encode_frames
from tests.support.sites import problem_of, start_all
from tests.support.waiting import eventually


@pytest.fixture
def follower(pair):
    with pair.primary.http_with(pair.site_token) as http:
        yield http


def page(follower, cursor="", **query):
    return follower.get("replication/changes", params={"cursor": cursor, **query}).raise_for_status().json()


def end_of_feed(pair, follower):
    pair.settle()
    current = page(follower, limit=10_000)
    while current["position"] < current["head"]:
        current = page(follower, current["next_cursor"], limit=10_000)
    return current["next_cursor"]


def test_each_blob_is_listed_once_at_its_last_change(pair, primary, follower, type):
    cursor = end_of_feed(pair, follower)
    deleted, replaced, kept = (primary.client.put(type, key, b"1") for key in ("deleted", "replaced", "kept"))
    pair.settle()
    primary.client.delete(type, "deleted")
    pair.settle()
    successor = primary.client.put(type, "replaced", b"2")
    pair.settle()

    items = []
    while (current := page(follower, cursor, limit=1))["items"]:
        items += current["items"]
        cursor = current["next_cursor"]
    facts = [(item["id"], item["revision"], bool(item["deleted_at"]), item["replaced"]) for item in items]
    assert facts[:2] == [(str(kept.id), 1, False, False), (str(deleted.id), 2, True, False)]
    assert set(facts[2:]) == {(str(replaced.id), 2, True, True), (str(successor.id), 1, False, False)}


@pytest.mark.parametrize("processes", [1, 2])
async def test_a_long_poll_wakes_for_a_write_on_any_process(sites, processes):
    polled = sites.new("primary", poll_interval="1h", lease="4h")
    written = sites.another_process_of(polled) if processes == 2 else polled
    start_all(*{polled, written})
    token = polled.client.add_site("reader").token
    held_up = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    held_up += " AND query LIKE 'SELECT %items_json%'"

    with polled.http_with(token) as http, ThreadPoolExecutor(1) as thread:
        cursor = http.get("replication/changes").json()["next_cursor"]
        assert page(http, cursor, wait=0.1)["next_cursor"] == cursor
        holder = await asyncpg.connect(polled.settings["database_url"])
        try:  # the poll's first read is held up to be seen, since a connection shows only its last statement
            await holder.execute("BEGIN; LOCK TABLE blobs")
            # It would wait for longer than its client does.
            poll = thread.submit(http.get, "replication/changes", params={"cursor": cursor, "wait": 60})
            eventually(lambda: polled.sql(held_up))
            await holder.execute("COMMIT; BEGIN; LOCK TABLE blobs; COMMIT")  # waits for the end of that read
        finally:
            await holder.close()
        written.client.put("upload", "key", b"content")
        assert [change["key"] for change in poll.result().json()["items"]] == ["key"]


def test_cursors_from_elsewhere_are_told_apart(pair, follower, type):
    cluster, position, nonce = end_of_feed(pair, follower).split(".")
    for cursor, problem in {
        "nonsense": (422, "invalid_cursor"),
        f"{cluster}.{2**70}.{nonce}": (422, "invalid_cursor"),
        f"{uuid4().hex}.{position}.{nonce}": (409, "foreign_primary"),
        f"{cluster}.{position}.{uuid4().hex}": (409, "unknown_history"),
        f"{cluster}.{int(position) + 1}.{nonce}": (409, "unknown_history"),
        f"{cluster}.{int(position) + 1}.{'0' * 32}": (409, "unknown_history"),
    }.items():
        assert problem_of(follower.get("replication/changes", params={"cursor": cursor})) == problem


def test_an_unknown_protocol_is_refused(follower):
    response = follower.get("replication/changes", headers={"Geoblob-Protocol": "99"})
    assert problem_of(response) == (400, "unsupported_protocol")


def test_a_batch_answers_for_every_id(primary, follower, type):
    live, deleted, unknown = primary.client.put(type, "a", b"abc").id, primary.client.put(type, "b", b"").id, uuid4()
    primary.client.delete(type, "b")
    response = follower.post("replication/content", json={"ids": [str(deleted), str(unknown), str(live)]})
    frames = [Frame(live, Answer.CONTENT, b"abc"), Frame(deleted, Answer.DELETED), Frame(unknown, Answer.UNKNOWN)]
    assert response.content == encode_frames(frames)
