import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import asyncpg
import pytest

from geoblob import GeoblobError
from tests.failover.writers import more_than, writing_to
from tests.support.buckets import on_both_stores
from tests.support.damage import die_at, skip_until
from tests.support.machine import assert_one_line_error
from tests.support.proxy import Hold
from tests.support.sites import archive_of, assert_settled, problem_of, start_all
from tests.support.waiting import eventually

HELD_AS_A_SECONDARY = "SELECT downloaded_bytes FROM registry_traffic"


@pytest.mark.long
@on_both_stores
def test_from_a_to_b_and_back_while_writers_run(sites):
    a, b, c = sites.trio()
    a.client.put_type("wiki", expire_after=86_400)
    a.client.put_archive("upload", archive_of({"kept": b"1", "deleted": b"2"}))
    a.client.control_site("c", exclude=["wiki"])
    a.client.control_site("b", bandwidth_limit=10**9)
    token = a.client.add_token("ci", "write", types=["upload"]).token
    a.client.wait_until_verified(60)
    a.client.delete("upload", "deleted")
    processes = [site.process.pid for site in (a, b, c)]

    with writing_to(a, b) as acknowledged:
        promoted = b.run("promote")
        assert promoted.stdout.splitlines()[0] == f"The site b is the primary now, of epoch 2. Send writes to {b.url}."
        assert "primary follows it." in promoted.stdout
        assert f"geoblob follow {b.url} --url {c.url}" in promoted.stdout
        eventually(lambda: c.problems() == {"not_primary"})
        assert c.run("follow", b.url).returncode == 0
        more_than(acknowledged)

    assert_settled(b, a, c)
    assert b.contents().items() >= acknowledged.items()
    assert a.http.put("blobs/upload/key").json()["primary_url"] == b.url
    assert [type.expire_after for type in b.client.types() if type.name == "wiki"] == [86_400]
    assert [(site.name, site.exclude) for site in b.client.sites()] == [("c", ["wiki"]), ("primary", [])]
    for old_token in (token, a.token):
        with b.http_with(old_token) as http:
            assert http.put("blobs/upload/again", content="3").is_success
    assert b.client.restore("upload", key="deleted").count == 1
    assert_settled(b, a, c)
    assert c.status()["downloaded_bytes"] == c.counts()["bytes"]
    assert a.status()["downloaded_bytes"] == a.counts()["bytes"] - b.sql(HELD_AS_A_SECONDARY)[0][0]

    downloaded = [b.sql(HELD_AS_A_SECONDARY)[0][0], c.status()["downloaded_bytes"]]
    assert a.client.promote().epoch == 3
    c.client.follow(a.url)
    eventually(lambda: b.role_now() == "secondary")
    assert_settled(a, b, c)
    assert [site.status()["downloaded_bytes"] for site in (b, c)] == downloaded
    assert [token.name for token in a.client.tokens()] == ["admin", "admin@b", "ci"]
    assert b.status()["bandwidth_limit"] == 10**9
    a.client.revoke_token("admin@b")
    assert [(site.process.pid, site.process.poll()) for site in (a, b, c)] == [(pid, None) for pid in processes]


@pytest.mark.long
def test_every_process_changes_role_and_a_restart_with_the_old_flags_keeps_it(sites):
    a, b = pair = sites.pair()
    twins = [sites.another_process_of(site).launch() for site in pair]
    a.client.put("upload", "before", b"1")
    for twin in twins:
        twin.await_serving()

    b.client.promote()

    eventually(lambda: [site.role_now() for site in (a, b, *twins)] == ["secondary", "primary"] * 2)
    twins[1].client.put("upload", "after", b"2")
    assert_settled(b, a)
    for site in (*twins, *pair):
        site.stop()
    start_all(*pair)
    b.client.put("upload", "restarted", b"3")
    assert_settled(b, a)
    assert b.run("promote").stdout == "The site secondary is the primary already, of epoch 2.\n"
    assert a.run_here("check").returncode == 0
    assert "read again" not in a.log.read_text()  # it went on from the end of its own feed
    assert "database_unavailable" not in "".join(site.log.read_text() for site in (*pair, *twins))


@pytest.mark.long
def test_a_process_that_missed_a_failover_acts_as_its_former_self_no_more(sites, tmp_path):
    a, b = pair = sites.pair()
    a.client.put("upload", "key", b"1")
    awake, (old_primary, old_secondary) = tmp_path / "awake", (twins := [*map(sites.another_process_of, pair)])
    for twin in twins:
        twin.sabotage = partial(skip_until, "geoblob.host.switchboard._Generation.notice_a_change", awake)
    start_all(*twins)
    b.client.promote()
    eventually(lambda: a.role_now() == "secondary")

    for write in ("types/new", "blobs/upload/key"):
        assert problem_of(old_primary.http.put(write)) == (409, "not_primary")
    with old_primary.http_with(pair.site_token) as http:
        assert problem_of(http.get("replication/changes")) == (503, "failover_in_progress")
    for site, route in ((old_primary, "promote"), (old_secondary, "promote"), (old_secondary, "resync")):
        answer = site.http.post(route, json={"force": True} if route == "promote" else {})
        assert answer.status_code == 503 or answer.json()["already_primary"]
    assert [site.client.get("upload", "key") for site in twins] == [b"1", b"1"]
    assert [(site.role_now(), site.status()["epoch"]) for site in pair] == [("secondary", 2), ("primary", 2)]

    awake.touch()
    eventually(lambda: [twin.role_now() for twin in twins] == ["secondary", "primary"])
    assert_settled(b, a)


@pytest.mark.long
def test_failing_back_does_not_revive_the_token_that_the_old_flags_name(sites):
    a, b = pair = sites.pair()
    rotated = a.client.rotate_site_token("secondary", overlap=0).token
    b.client.follow(a.url, rotated)
    for new, old in ((b, a), (a, b)):
        new.client.promote()
        eventually(lambda old=old: old.role_now() == "secondary")
    assert_settled(a, b)
    with a.http_with(pair.site_token) as http:
        assert problem_of(http.get("replication/changes")) == (401, "unauthorized")


@pytest.mark.long
def test_the_hold_on_expiry_after_a_restore_passes_to_the_successor(sites):
    a, b = sites.pair()
    [(restored_at,)] = a.sql("UPDATE site_identity SET restored_at = now() RETURNING restored_at")
    b.client.promote()
    assert b.client.status().database_restored_at == restored_at


@pytest.mark.long
async def test_it_changes_no_blobs_row_and_does_not_wait_for_a_backup(sites):
    a, b = pair = sites.pair()
    a.client.put_archive("upload", archive_of({"kept": b"1", "deleted": b"2"}))
    a.client.delete("upload", "deleted")
    a.client.wait_until_verified(60)
    eventually(lambda: a.sql("SELECT count(verified_at) FROM blob_states") == [(2,)])
    versions = "SELECT blobs.xmin::text, blob_states.xmin::text FROM blobs JOIN blob_states USING (id) ORDER BY id"
    before = [site.sql(versions) for site in pair]
    reader = await asyncpg.connect(b.settings["database_url"])
    await reader.execute("BEGIN; LOCK blobs, blob_states, site_identity IN ACCESS SHARE MODE")

    with ThreadPoolExecutor() as threads:
        assert [report.epoch for report in threads.map(lambda _: b.client.promote(), range(2))] == [2, 2]

    await reader.close()
    eventually(lambda: a.role_now() == "secondary")
    assert_settled(b, a)
    assert [site.sql(versions) for site in pair] == before


@pytest.mark.long
def test_the_rehearsal_names_each_obstacle_and_a_refusal_changes_nothing(sites):
    a, b = pair = sites.pair()

    def obstacles():
        result = b.run("promote", "--dry-run", "--json")
        report = json.loads(result.stdout)
        assert result.returncode == (not report["ready"])
        return [obstacle["code"] for obstacle in report["obstacles"]], [blob["key"] for blob in report["missing"]]

    assert "nothing would be lost" in b.run("promote", "--dry-run").stdout
    a.client.control_site("secondary", paused=True, exclude=["lfs_object"])
    a.client.put("upload", "waiting", b"1")
    a.client.put("lfs_object", "left out", b"2")
    eventually(lambda: obstacles() == (["paused", "excluded"], ["left out", "waiting"]))
    assert_one_line_error(b.run("promote"), "sites resume", "filters")

    a.client.control_site("secondary", paused=False, exclude=[])
    pair.settle()
    a.stop()
    assert obstacles() == (["primary_unreachable"], [])
    assert_one_line_error(b.run("promote"), "--force")
    assert (a.start().status()["fenced"], a.status()["epoch"], b.role_now()) == (False, 1, "secondary")


@pytest.mark.long
def test_a_drain_that_takes_too_long_gives_the_primary_its_writes_back(sites, proxy):
    a, b = sites.pair(through=proxy)
    hold, refusals_seen = Hold(), threading.Event()

    def write_just_before_the_fence(path):
        if path.endswith("/fence") and not hold.reached.is_set():
            proxy.rule = hold
            a.client.put("upload", "last", b"content")
            hold.reached.wait(30)
        elif path.endswith("/fence"):
            refusals_seen.wait(30)

    proxy.before = write_just_before_the_fence
    with ThreadPoolExecutor() as threads:
        promotion = threads.submit(b.run, "promote", "--timeout", "3s")
        eventually(lambda: a.status()["fenced"])
        for write in (a.http.put("blobs/upload/key"), a.http.delete("blobs/upload/last"), a.http.put("types/new")):
            assert problem_of(write) == (503, "failover_in_progress")
        assert a.client.get("upload", "last") == b"content"
        refusals_seen.set()
        assert_one_line_error(promotion.result(), "in time", "has not handed over")
    a.client.put("upload", "later", b"2")

    hold.released.set()
    assert b.client.promote().promoted
    assert b.contents() == {"last": b"content", "later": b"2"}


STEPS_OF_THE_NEW_PRIMARY = {
    "the fence is up": ("secondary_service.upstream.Upstream.hold_writes", False),
    "the handover is recorded": ("secondary_service.upstream.Upstream.hand_over", True),
    "its role is about to commit": ("geoblob.failover.to_primary.reassign", True),
    "its role is committed": ("geoblob.failover.promotion.become_primary", True),
}


@pytest.mark.long
@pytest.mark.parametrize("step", STEPS_OF_THE_NEW_PRIMARY)
def test_a_kill_of_the_new_primary_once(sites, step):
    function, has_handed_over = STEPS_OF_THE_NEW_PRIMARY[step]
    a, b = sites.unstarted_pair(lease=2)
    b.sabotage = partial(die_at, function, after=True)
    start_all(a, b)

    with writing_to(a, b) as acknowledged:
        with pytest.raises(GeoblobError, match="broke off"):
            b.client.promote()
        assert b.process.wait(10) == -signal.SIGKILL
        if has_handed_over:
            a.stop()
            assert a.start().problems() == {"fenced"}
            assert problem_of(a.http.put("blobs/upload/key")) == (503, "failover_in_progress")
        else:
            more_than(acknowledged)
        b.sabotage = None
        assert b.start().client.promote().epoch == 2
        more_than(acknowledged)

    eventually(lambda: a.role_now() == "secondary")
    assert_settled(b, a)
    assert b.contents().items() >= acknowledged.items()


@pytest.mark.long
@pytest.mark.parametrize(
    "function",
    [
        "primary_service.replication.succession.hold_writes",
        "primary_service.replication.succession.hand_over",
        "geoblob.failover.to_secondary.reassign",
    ],
)
def test_a_kill_of_the_old_primary_after(sites, function):
    a, b = sites.unstarted_pair(lease=2)
    a.sabotage = partial(die_at, function, after=True)
    start_all(a, b)

    with writing_to(a, b) as acknowledged:
        with suppress(GeoblobError):
            b.client.promote()
        assert a.process.wait(30) == -signal.SIGKILL
        a.sabotage = None
        a.start()
        assert b.client.promote().epoch == 2
        more_than(acknowledged)

    eventually(lambda: a.role_now() == "secondary")
    assert_settled(b, a)
    assert b.contents().items() >= acknowledged.items()


@pytest.mark.long
def test_of_two_planned_promotions_at_once_one_wins(sites):
    a, b, c = sites.trio()
    with writing_to(a, b, c) as acknowledged, ThreadPoolExecutor() as threads:
        results = list(threads.map(lambda site: site.run("promote"), (b, c)))
        assert sorted(result.returncode for result in results) == [0, 1]
        winner, loser = (b, c) if results[0].returncode == 0 else (c, b)
        loser.client.follow(winner.url)
    assert_settled(winner, a, loser)
    assert winner.contents().items() >= acknowledged.items()
