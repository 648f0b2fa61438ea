import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from geoblob import Client
from shared.db.engine import Database
from shared.evidence.events import END, Mark, Wanted, page_from
from shared.settings import Settings
from tests.support.damage import back_up, flip_a_byte
from tests.support.s3_clients import boto
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually


def story(client, type=None, *kinds, **options):
    return [(each.event, each.key) for each in client.events(type, kinds=kinds, **options)]


def ids_at(site):
    return [each.id for each in site.client.events()]


def test_each_change_of_a_blob_says_who_did_it_at_every_site(primary, secondary, type):
    token = primary.client.add_token(type, "write", types=[type], s3=True)
    with Client(primary.url, token.token) as writer:
        first = writer.put(type, "a", b"1")
        writer.put(type, "a", b"1")
        writer.put(type, "a", b"2")
        boto(primary.url, token).delete_object(Bucket=type, Key="a")
        writer.restore(type, key="a")
    events = [*primary.client.events(type, kinds=["blob"])]
    assert [each.event.removeprefix("blob.") for each in events] == [
        "created",
        "changed",
        "replaced",
        "created",
        "deleted",
        "restored",
    ]
    assert {(each.by, each.site, each.key) for each in events} == {(type, "primary", "a")}
    assert (events[0].blob_id, events[0].sha256, events[0].at) == (first.id, first.sha256, first.created_at)
    eventually(lambda: [*secondary.client.events(type, kinds=["blob"])] == events)
    assert f"blob.deleted        {type}  {type}/a" in primary.run("events", type).stdout
    assert len(json.loads(primary.run("events", f"{type}/a", "--json").stdout)) == 6


def test_versions_and_locks_have_their_events(primary, type):
    client = primary.client
    client.change_type(type, versioning=True)
    old = client.put(type, "a", b"1")
    new = client.put(type, "a", b"2")
    for held in (True, False):
        assert primary.http.post("locks", json={"type": type, "key": "a", "legal_hold": held}).is_success
    for blob in (old, new):
        assert primary.http.delete(f"blobs/{type}/a", params={"version": str(blob.id)}).is_success
    kinds = [kind for kind, _ in story(client, type)]
    assert kinds[:2] == ["type.added", "type.changed"]
    assert kinds[-5:] == ["blob.locked", "blob.unlocked", "version.deleted", "blob.deleted", "version.deleted"]


def test_administration_is_recorded_without_its_secrets(primary, type):
    client, start = primary.client, primary.client.status().as_of
    token = client.add_token(type, "read", s3=True)
    secrets = [token.token, token.secret_access_key, client.rotate_token(type).token, client.add_site(type).token]
    client.control_site(type, paused=True)
    secrets.append(client.rotate_site_token(type).token)
    client.remove_site(type)
    client.revoke_token(type)
    assert problem_of(primary.http.delete(f"tokens/{type}")) == (404, "not_found")
    events = [each for each in client.events(kinds=["token", "site"], since=start) if each.details["name"] == type]
    assert [each.event for each in events] == [
        *("token.added", "token.rotated", "site.added", "site.changed", "site.rotated", "site.removed", "token.revoked")
    ]
    assert (events[3].by, events[3].details) == ("admin", {"name": type, "paused": True})
    assert [secret for secret in secrets if secret in str(events)] == []


def test_a_token_sees_only_what_is_within_its_reach(primary, type):
    for key in ("mine/a", "mine2/b", "other"):
        primary.client.put(type, key, b"")
    tokens = {
        "limited": primary.client.add_token(f"{type}-l", "read", types=[type], prefix="mine"),
        "read": primary.client.add_token(f"{type}-r", "read"),
        "monitor": primary.client.add_token(f"{type}-m", "monitor"),
    }
    seen = {}
    for name, token in tokens.items():
        with Client(primary.url, token.token) as client:
            seen[name] = [*client.events()]
    assert [(each.event, each.key) for each in seen["limited"]] == [("blob.created", "mine/a")]
    assert [each.key for each in seen["read"] if each.type == type] == ["mine/a", "mine2/b", "other"]
    assert not [each for each in seen["read"] if each.event.startswith(("token", "type", "webhook"))]
    assert {each.event.partition(".")[0] for each in seen["monitor"]} <= {"problem", "warning"}


async def test_pages_in_either_direction_cut_a_batch_anywhere_and_skip_nothing(primary, type):
    primary.client.put_archive(type, archive_of({f"{n:03}": b"" for n in range(250)}))
    expected = [each.id for each in primary.client.events(type)]
    assert len(set(expected)) == 251
    db = Database(Settings(database_url=primary.settings["database_url"]))
    for limit in (33, 100, 101):
        for backwards in (False, True):
            mark, ids, has_more = END if backwards else Mark(), [], True
            while has_more:
                page = await page_from(db, mark, Wanted(type=type), limit, backwards=backwards)
                assert len(page.items) <= limit
                ids, mark, has_more = (
                    ids + [each.id for each in page.items],
                    Mark.parse(page.next_cursor),
                    page.has_more,
                )
            assert ids == (expected[::-1] if backwards else expected)
    await db.aclose()


@pytest.mark.long
def test_a_follower_misses_none_of_many_concurrent_writes(primary, type):
    keys, following = {f"{n}" for n in range(200)}, primary.client.events(type, kinds=["blob.created"], follow=True)
    with ThreadPoolExecutor(8) as threads:
        writes = threads.map(lambda key: primary.client.put(type, key, b"x" * 200_000 * (key[-1] == "0")), keys)
        assert {next(following).key for _ in keys} == keys
        list(writes)


def test_bad_questions_are_refused(primary):
    assert problem_of(primary.http.get("events?cursor=x")) == (422, "invalid_cursor")
    assert "blob.*" in primary.http.get("events?event=created").json()["detail"]
    assert problem_of(primary.http.get("events?prefix=../x")) == (422, "invalid_key")


@pytest.mark.long
def test_damage_healing_and_problems_at_any_site_reach_the_one_log(sites):
    primary, secondary = pair = sites.pair()
    blobs = {site: primary.client.put("upload", site.role, site.role.encode()) for site in pair}
    pair.settle()
    for site, blob in blobs.items():
        flip_a_byte(site.file_of(blob))
        site.client.reverify()

    def healing():
        return [
            (each.site, each.key, each.event) for each in primary.client.events(kinds=["blob.damaged", "blob.healed"])
        ]

    eventually(lambda: len(healing()) == 4)
    expected = [(role, role, kind) for role in ("primary", "secondary") for kind in ("blob.damaged", "blob.healed")]
    assert sorted(healing(), key=lambda each: each[0]) == expected

    def stops():
        return [each.event for each in primary.client.events(kinds=["problem"]) if each.details["code"] == "stopped"]

    secondary.stop()
    eventually(lambda: stops() == ["problem.raised"])
    secondary.start()
    eventually(lambda: stops() == ["problem.raised", "problem.cleared"])


@pytest.mark.long
def test_the_log_and_a_cursor_go_on_across_a_planned_failover(sites):
    primary, secondary = sites.pair()
    primary.client.put("upload", "before", b"")
    cursor = primary.client.event_page().next_cursor
    secondary.client.promote()
    secondary.client.put("upload", "after", b"")
    page = secondary.client.event_page(kinds=["blob", "site.promoted"], cursor=cursor)
    assert [(each.event, each.site) for each in page.items] == [
        ("site.promoted", "secondary"),
        ("blob.created", "secondary"),
    ]
    assert story(secondary.client, "upload") == [("blob.created", "before"), ("blob.created", "after")]
    eventually(lambda: story(secondary.client, None, "site.followed") and ids_at(primary) == ids_at(secondary))


@pytest.mark.long
def test_events_that_a_forced_promotion_left_behind_come_back_with_the_old_primary(sites):
    primary, secondary = pair = sites.pair()
    primary.client.put("upload", "shared", b"")
    pair.settle()
    secondary.stop()
    primary.client.put("upload", "left behind", b"")
    primary.stop()
    secondary.start().client.promote(force=True)
    secondary.client.put("upload", "new", b"")
    secondary.client.event_page()
    primary.start().client.reverify()  # an event of the old history, which is later than the new one's
    cursor = primary.client.event_page().next_cursor
    assert [each.key for each in secondary.client.event_page("upload", cursor=cursor).items] == ["new"]
    primary.client.follow(secondary.url)
    eventually(lambda: {key for _, key in story(secondary.client, "upload")} == {"shared", "new", "left behind"})
    eventually(lambda: ids_at(primary) == ids_at(secondary))


@pytest.mark.long
def test_a_restored_primary_gets_its_later_events_back(sites, postgres):
    primary, secondary = sites.pair()
    backup = back_up(primary, postgres)
    primary.client.put("upload", "later", b"")
    eventually(lambda: story(secondary.client, "upload"))
    primary.stop()
    primary.start(database_url=backup)
    eventually(lambda: story(primary.client, "upload") == [("blob.created", "later")])
    eventually(lambda: ids_at(primary) == ids_at(secondary))
    primary.stop()
    postgres.drop(backup)


def test_events_are_kept_for_the_set_time(sites):
    primary = sites.new("primary", event_retention="1s").start()
    primary.client.put("upload", "a", b"")
    eventually(lambda: not story(primary.client, "upload"))
    assert primary.sql("SELECT count(*) FROM events WHERE type = 'upload'") == [(0,)]
