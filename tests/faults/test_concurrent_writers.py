import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from shared.wire.replication import SMALL_BLOB
from tests.support.proxy import Hold
from tests.support.waiting import eventually

# Runs at the commit: it delays some, so that they finish out of order, and rolls others back.
UNRULY_COMMITS = [
    """CREATE FUNCTION unruly() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_sleep(random() * 0.1);
        IF NEW.key LIKE '%/doomed' THEN RAISE serialization_failure; END IF;
        RETURN NULL;
    END $$""",
    """CREATE CONSTRAINT TRIGGER unruly AFTER INSERT ON blobs INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION unruly()""",
]


@pytest.mark.long
def test_writers_commit_out_of_order_and_some_roll_back(sites):
    primary, secondary = pair = sites.pair()
    for statement in UNRULY_COMMITS:
        primary.sql(statement)

    def write(n):
        key = f"{n}/{'doomed' if n % 5 == 0 else 'fine'}"
        # Of undeclared length, so that each has a transaction of its own.
        response = primary.http.put(f"blobs/upload/{key}", content=iter([b"%d" % n]))
        assert response.status_code == (503 if n % 5 == 0 else 201)
        return response.json().get("id")

    with ThreadPoolExecutor(32) as writers:
        acknowledged = set(writers.map(write, range(200))) - {None}
    pair.settle()

    assert {str(blob.id) for blob in pair.assert_same_blobs()} == acknowledged
    assert secondary.counts()["verified_count"] == len(acknowledged) == 160
    overtaken = "SELECT count(*) FROM blobs a JOIN blobs b ON a.created_at < b.created_at AND a.position > b.position"
    assert primary.sql(overtaken) > [(0,)]


@pytest.mark.long
def test_writers_race_on_one_key_with_deletes_between(pair, primary, secondary, type):
    def act(seed):
        if random.Random(seed).random() < 0.3:
            assert primary.http.delete(f"blobs/{type}/key").status_code in (204, 404)
        else:
            assert primary.http.put(f"blobs/{type}/key", content=b"%d" % (seed % 7)).status_code in (200, 201)

    with ThreadPoolExecutor(16) as writers:
        list(writers.map(act, range(200)))
        list(writers.map(lambda n: primary.client.put(type, "key", b"last %d" % n), range(16)))
    pair.settle()

    assert len(pair.assert_same_blobs(type)) == 1
    assert secondary.client.get(type, "key", local=True) == primary.client.get(type, "key")
    assert (primary.counts(type)["count"], secondary.counts(type)["count"]) == (1, 1)
    assert secondary.sql("SELECT id FROM blob_registry WHERE type = $1 AND retry_count > 0", type) == []


@pytest.mark.long
@pytest.mark.parametrize("size", [100_000, 2 * SMALL_BLOB], ids=["small", "large"])
def test_a_blob_is_deleted_or_replaced_while_it_is_downloaded(sites, proxy, size):
    primary, secondary = pair = sites.pair(through=proxy)
    for key in ("deleted", "replaced"):
        proxy.rule = hold = Hold(after=size // 2)
        blob = primary.client.put("upload", key, os.urandom(size))
        assert hold.reached.wait(30)
        if key == "deleted":
            primary.client.delete("upload", key)
        else:
            primary.client.put("upload", key, b"successor")
        eventually(lambda id=blob.id: secondary.sql("SELECT deleted_at FROM blob_registry WHERE id = $1", id)[0][0])
        hold.released.set()
        pair.settle()
    eventually(lambda: not secondary.temporary_files())

    assert [blob.key for blob in pair.assert_same_blobs()] == ["replaced"]
    assert secondary.client.get("upload", "replaced", local=True) == b"successor"
    assert secondary.sql("SELECT id FROM blob_registry WHERE retry_count > 0 OR state IN (1, 3)") == []
    assert secondary.client.status().healthy


@pytest.mark.parametrize("size", [1, SMALL_BLOB + 1], ids=["small", "large"])
def test_a_blob_is_deleted_before_the_secondary_hears_of_it(sites, proxy, size):
    primary, secondary = pair = sites.pair(through=proxy)
    refusals = []

    def delete_first_and_hold_the_news(path):
        if "/content" in path:
            refusals.append(primary.http.delete("blobs/upload/key").status_code)

    def hold_tombstones(exchange):
        if exchange.route == "changes":
            exchange.body = [body := b"".join(exchange.body)]
            if b'"deleted_by":"admin"' in body:
                eventually(lambda: len(refusals) > 1)

    proxy.before, proxy.rule = delete_first_and_hold_the_news, hold_tombstones
    primary.client.put("upload", "key", bytes(size))
    eventually(lambda: len(refusals) > 1)
    pair.settle()
    assert secondary.sql("SELECT state, retry_count, deleted_at IS NOT NULL FROM blob_registry") == [(0, 0, True)]
