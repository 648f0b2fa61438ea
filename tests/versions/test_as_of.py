"""Reading and restoring what was there at a time."""

import json
import subprocess
from functools import partial

import pytest

from shared.wire.replication import BATCH_COUNT
from tests.support.clocks import in_days, now, set_clock
from tests.support.damage import die_at
from tests.support.machine import GEOBLOB, assert_one_line_error, tree
from tests.support.manual import commands_in, filled_in
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually

GOOD = {"docs/a": b"a", "docs/sub/b": b"b", "docs/kept": b"kept"}


def attack(site, type):
    """Returns a time before it."""
    site.client.put_archive(type, archive_of(GOOD | {"docs-2": b"beside"}))
    site.client.wait_until_verified(60)
    before = now()
    for content in (b"encrypted", b"twice"):
        site.client.put_archive(
            type, archive_of(dict.fromkeys(["docs/a", "docs/sub/b", "docs/PAY", "docs-2"], content))
        )
        site.client.delete_prefix(type, "docs/sub")
    return before


@pytest.mark.parametrize("versioning", [False, True])
def test_a_folder_comes_back_with_no_download_and_that_can_be_undone(pair, primary, secondary, type, versioning):
    primary.client.change_type(type, versioning=versioning)
    before = attack(primary, type)
    pair.settle()
    attacked, downloaded = primary.contents(type), secondary.status()["downloaded_bytes"]
    for site in pair:
        past = site.client.blobs(type, "docs", as_of=before)
        assert {blob.key: site.client.get(type, blob.key, as_of=before, local=True) for blob in past} == GOOD

    preview = primary.client.restore(type, prefix="docs", as_of=before, dry_run=True)
    assert (preview.restored, preview.deleted, preview.unchanged_count) == (["docs/a", "docs/sub/b"], ["docs/PAY"], 1)
    assert primary.contents(type) == attacked
    done = primary.client.restore(type, prefix="docs", as_of=before)
    assert done == preview.model_copy(update={"began_at": done.began_at})
    pair.settle()
    assert primary.contents(type) == secondary.contents(type) == GOOD | {"docs-2": b"twice"}

    position = primary.status()["position"]
    again = primary.client.restore(type, prefix="docs", as_of=before)
    assert (again.count, again.deleted_count, again.unchanged_count) == (0, 0, 3)
    assert primary.status()["position"] == position
    primary.client.restore(type, prefix="docs", as_of=done.began_at)
    pair.settle()
    assert secondary.contents(type) == attacked
    assert secondary.status()["downloaded_bytes"] == downloaded


def test_a_time_that_cannot_be_meant_changes_nothing(pair, primary, type):
    primary.client.put(type, "key", b"1")
    pair.settle()
    for time in (in_days(1).isoformat(), "yesterday", "2026-01-05T10:00:00", "20260105", "2026-02-30T00:00:00Z", ""):
        answers = [site.http.get(f"blobs/{type}{key}", params={"as_of": time}) for site in pair for key in ("", "/key")]
        answers.append(primary.http.post("trash/restore", json={"type": type, "as_of": time}))
        assert {problem_of(answer) for answer in answers} == {(422, "invalid_request")}, time
    assert_one_line_error(primary.run("restore", type, "-r", "--as-of", "2999-01-01"), "in the future")
    assert_one_line_error(primary.run("restore", type, "-r", "--as-of", "last night"), "not valid", status=2)
    in_berlin = {"env": {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}, "capture_output": True, "text": True}
    twice = subprocess.run([GEOBLOB, "ls", "--as-of", "2025-10-26 02:30"], **in_berlin)
    assert_one_line_error(twice, "change of the clocks", status=2)
    assert primary.http.delete(f"blobs/{type}/key", params={"as_of": now().isoformat()}).status_code == 422
    assert primary.contents(type) == {"key": b"1"}


@pytest.mark.long
def test_purged_bytes_are_named_and_a_secondary_that_has_them_gives_them_out(sites, tmp_path):
    primary, secondary = pair = sites.pair()
    before = attack(primary, "upload")
    pair.settle()
    primary.stop()
    primary.start(trash_retention="0s")
    eventually(lambda: not list(primary.client.trash("upload")))

    lost, time = ["docs/a", "docs/sub/b"], before.isoformat()
    assert [blob.key for blob in primary.client.blobs("upload", "docs", as_of=before) if blob.missing] == lost
    assert problem_of(primary.http.get("blobs/upload/docs/a", params={"as_of": time})) == (410, "blob_deleted")
    pulled = primary.run("pull", "upload/docs", tmp_path / "some", "--as-of", time, "--json")
    assert (pulled.returncode, [failure["name"] for failure in json.loads(pulled.stdout)["failures"]]) == (1, lost)
    restored = primary.run("restore", "upload/docs", "--recursive", "--as-of", time)
    assert restored.returncode == 1
    assert all(f"upload/{key}" in restored.stderr for key in lost)
    assert primary.contents() == {"docs/a": b"twice", "docs/kept": b"kept", "docs-2": b"twice"}

    primary.stop()
    assert secondary.run("pull", "upload/docs", tmp_path / "all/docs", "--as-of", time, "--local").returncode == 0
    assert tree(tmp_path / "all") == GOOD


@pytest.mark.long
def test_an_interrupted_restore_finishes_when_it_is_repeated(sites):
    site = sites.new("primary").start()
    keys = [f"{n:05}" for n in range(BATCH_COUNT + 10)]
    site.client.put_archive("upload", archive_of(dict.fromkeys(keys, b"good")))
    good, before = list(site.client.blobs("upload")), now()
    site.client.put_archive("upload", archive_of(dict.fromkeys([*keys, "later"], b"bad")))
    site.stop()
    site.sabotage = partial(die_at, "primary_service.blobs.rewind._carry_out", after=True)
    site.start()
    assert site.run("restore", "upload", "-r", "--as-of", before.isoformat()).returncode == 1

    site.process.wait()
    site.sabotage = None
    rest = site.start().client.restore("upload", prefix="", as_of=before)
    assert (rest.unchanged_count, rest.count, rest.deleted) == (BATCH_COUNT, 10, ["later"])
    assert list(site.client.blobs("upload")) == good


@pytest.mark.long
def test_writes_that_a_forced_failover_left_behind_do_not_change_the_time_after_it(sites):
    old, new = pair = sites.pair()
    old.client.change_type("upload", versioning=True)
    pair.settle()
    new.stop()
    for key in ("key", "discarded"):
        old.client.put("upload", key, b"left behind")
    before = now()
    old.stop()
    new.start().client.promote(force=True)
    new.client.put("upload", "key", b"good")
    after = now()
    old.start().client.follow(new.url)
    eventually(lambda: old.status().get("stranded_count") == 2)

    def then(site, time):
        return {
            blob.key: site.client.get("upload", blob.key, as_of=time)
            for blob in site.client.blobs("upload", as_of=time)
        }

    assert then(old, after) == {"key": b"good"}
    old.client.discard_stranded("upload", key="discarded")
    assert "--replace" in old.run("stranded", "return").stdout
    for site in pair:
        assert (then(site, before), then(site, after)) == ({"key": b"left behind"}, {"key": b"good"})


@pytest.mark.long
def test_a_secondary_that_is_behind_a_dead_primary_answers_for_earlier_times(sites):
    primary, secondary = pair = sites.pair()
    before = attack(primary, "upload")
    pair.settle()
    primary.kill()
    eventually(lambda: "primary_unreachable" in secondary.problems())
    secondary.sql("UPDATE site_identity SET primary_position = position + 5")
    assert secondary.client.get("upload", "docs/a", as_of=before) == b"a"
    assert problem_of(secondary.http.get("blobs/upload", params={"as_of": now().isoformat()})) == (
        503,
        "blob_unavailable",
    )


@pytest.mark.long
def test_a_restore_leaves_what_was_written_while_the_clock_was_ahead(sites):
    set_clock(site := sites.new("primary").start(), "3 years")
    site.client.put("upload", "key", b"1")
    set_clock(site, "0")
    result = site.run("restore", "upload", "--recursive", "--as-of", "1s")
    assert (result.returncode, "upload/key" in result.stderr, site.live_keys()) == (1, True, ["key"])


@pytest.mark.long
def test_the_runbook(sites, tmp_path):
    primary, secondary = pair = sites.pair()
    primary.client.add_token("laptop", "write")
    places = {"/srv/check": tmp_path / "check/docs"}

    def follow(heading):
        for _, *words in commands_in("versions.md", heading):
            assert (result := primary.run(*filled_in(words, places))).returncode == 0, result

    follow("Before an attack")
    places["2026-12-24T21:00Z"] = attack(primary, "upload").isoformat()
    follow("After an attack")
    pair.settle()
    assert tree(tmp_path / "check") == GOOD
    assert secondary.contents() == GOOD | {"docs-2": b"twice"}
