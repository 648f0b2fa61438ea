"""`serve --backup-to`."""

import json
import stat
import zipfile
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from uuid import uuid4

import asyncpg
import pytest

from geoblob.backups.names import name_for, time_of, worth_keeping
from tests.support.buckets import ObjectPath, locked_bucket, refusal, through
from tests.support.machine import GEOBLOB, assert_one_line_error, geoblob, write_tree
from tests.support.manual import commands_in, filled_in
from tests.support.postgres import sql
from tests.support.waiting import eventually


def id_of(site):
    return site.sql("SELECT site_id FROM site_identity")[0][0]


def backed_up_at(site):
    return site.sql("SELECT backed_up_at FROM site_identity")[0][0]


def manifest_of(file):
    with zipfile.ZipFile(file) as archive:
        return json.loads(archive.read("manifest.json"))


def test_two_years_of_backups_thin_out_by_the_manuals_rule():
    start, kept = datetime(2027, 1, 1, tzinfo=UTC), set()
    for hour in range(0, 730 * 24, 6):
        kept = worth_keeping({*kept, start + timedelta(hours=hour)})
    newest = ["12-29 06", "12-29 12", "12-29 18", "12-30 00", "12-30 06", "12-30 12", "12-30 18"]
    days = [f"12-{day} 18" for day in (3, 10, 17, 24, 25, 26, 27, 28)]
    months = [f"{month}-{day} 18" for month, day in enumerate((31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30), start=1)]
    assert kept == {datetime.strptime(f"2028-{time} Z", "%Y-%m-%d %H %z") for time in (*newest, *days, *months)}
    assert len(worth_keeping({*kept, start + timedelta(days=9999)})) >= len(kept) - 3  # an outage costs no history


@pytest.mark.long
def test_the_schedule_thins_only_its_own_files_and_goes_on_after_a_restart(sites, tmp_path):
    site = sites.new("primary", name="oslo").start()
    site.client.put("upload", "key", b"1")
    assert backed_up_at(site) is None
    site.run_here("backup", "create", tmp_path / "by hand.zip")
    by_hand = backed_up_at(site)
    assert by_hand == datetime.fromisoformat(manifest_of(tmp_path / "by hand.zip")["created_at"])
    site.stop()

    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    old = [name_for("former-name", id_of(site), long_ago + timedelta(hours=hour)) for hour in range(10)]
    others = {f"keep-{old[0]}", f"{old[0]}.bak", "notes.part", name_for("former-name", uuid4(), long_ago)}
    others.add(name_for("oslo", id_of(site), datetime(2999, 1, 1, tzinfo=UTC)))
    place = write_tree(tmp_path / "backups", dict.fromkeys((*old, *others, f"{old[9]}.part"), b""))
    site.start("--backup-to", str(place))
    eventually(lambda: backed_up_at(site) > by_hand)
    [new] = (names := {path.name for path in place.iterdir()}) - {*old, *others}
    assert names == {*old[4:], *others, new}
    assert (manifest_of(place / new)["blob_count"], stat.S_IMODE((place / new).stat().st_mode)) == (1, 0o600)
    listed = json.loads(site.run_here("backup", "list", place, "--json").stdout)
    assert {"file": str(place / new), "size": (place / new).stat().st_size} in listed

    site.stop()
    site.sql("UPDATE site_identity SET backed_up_at = NULL")
    site.start("--backup-to", str(place))
    assert eventually(lambda: backed_up_at(site)) == time_of(new, id_of(site))
    assert {path.name for path in place.iterdir()} == names


def test_a_failing_backup_is_retried_and_leaves_the_site_healthy(sites, tmp_path):
    (obstacle := tmp_path / "disk").touch()
    site = sites.new("primary", backup_to=obstacle / "backups").start()
    eventually(lambda: "backup failed" in site.log.read_text())
    assert (site.status()["healthy"], site.problems(), backed_up_at(site)) == (True, set(), None)
    obstacle.unlink()
    eventually(lambda: backed_up_at(site))
    assert len(list(obstacle.glob("backups/primary-*.zip"))) == 1


def test_a_place_that_cannot_work_is_refused_at_the_start(tmp_path):
    for place, cause in {
        tmp_path / "site/blobs/backups": "inside the store",
        "s3://bucket/backups": "s3://bucket/backups needs AWS_ACCESS_KEY_ID",
        "ftp://host/backups": "--backup-to is not valid",
    }.items():
        result = geoblob("serve", "--role", "primary", "--dir", tmp_path / "site", "--backup-to", place)
        assert_one_line_error(result, cause, status=2)
    assert not (tmp_path / "site").exists()


@pytest.mark.long
def test_a_read_only_database_is_still_backed_up_by_hand(sites, postgres, tmp_path):
    (site := sites.new("primary").start()).stop()
    [(name,)] = site.sql("SELECT current_database()")
    sql(postgres.url, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    assert site.run_here("backup", "create", tmp_path / "backup").returncode == 0
    assert manifest_of(tmp_path / "backup")["name"] == "primary"


@pytest.mark.long
async def test_a_process_that_starts_during_anothers_backup_makes_none(sites, tmp_path):
    first = sites.new("primary", backup_to=tmp_path / "backups")
    holder = await asyncpg.connect(first.settings["database_url"])
    try:
        await holder.execute("BEGIN; LOCK TABLE upload_parts")
        first.start()
        copying = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'COPY%upload_parts%'"
        eventually(lambda: first.sql(copying))
        second = sites.another_process_of(first).start()
        second.client.put("upload", "key", b"1")
        second.client.wait_until_verified(30)
        assert len(first.sql(copying)) == 1
    finally:
        await holder.close()
    eventually(lambda: backed_up_at(first))
    assert len(list(tmp_path.glob("backups/*"))) == 1


@pytest.mark.long
def test_each_site_makes_one_backup_a_period_with_workers_processes_and_a_failover(sites, tmp_path):
    first, second = pair = sites.unstarted_pair(backup_to=tmp_path / "backups", backup_every="2s")
    first.program = GEOBLOB
    first.start("--workers", "2")
    processes = {first: [first], second: [second.start(), sites.another_process_of(second).start()]}

    def made_by(site):
        lines = [line for each in processes[site] for line in each.log.read_text().splitlines() if "backed up" in line]
        return sorted(line.partition("file='")[2].partition("'")[0] for line in lines)

    eventually(lambda: min(map(len, map(made_by, pair))) >= 2)
    pair.settle()
    second.client.promote()
    for site, role in ((first, "secondary"), (second, "primary")):
        eventually(lambda site=site, role=role: manifest_of(made_by(site)[-1])["role"] == role)
        times = sorted(time_of(file.rpartition("/")[2], id_of(site)) for file in made_by(site))
        assert min(later - earlier for earlier, later in pairwise(times)) >= timedelta(seconds=2)


@pytest.mark.long
def test_backups_in_s3_outlast_an_outage_are_thinned_and_restore_as_the_manual_says(sites, s3, proxy):
    site = sites.new("primary").start()
    site.client.put("upload", "key", b"content")
    # Random text, so that the backup is uploaded in parts.
    noise = "(SELECT string_agg(gen_random_uuid()::text, '') FROM generate_series(1, 400000))"
    site.sql(f"UPDATE site_identity SET primary_name = {noise}")
    site.stop()
    site.variables, place = s3.variables, s3.new_url()
    old = [name_for("primary", id_of(site), datetime(2020, 1, 1, hour, tzinfo=UTC)) for hour in range(8)]
    for name in (*old, f"deeper/{old[0]}"):
        (ObjectPath.of(s3, place) / name).write_bytes(b"old")

    through(proxy, site, s3)
    proxy.rule = refusal(403, "AccessDenied")
    [serve] = commands_in("backup.md", "On a schedule")
    site.start(*filled_in(serve[2:], {"s3://my-bucket/backups": place}))
    eventually(lambda: "AccessDenied" in site.log.read_text())
    assert site.status()["healthy"]
    proxy.rule = lambda exchange: None
    made_at = eventually(lambda: backed_up_at(site), 60)
    site.stop()
    assert s3.key not in site.log.read_text()
    assert (ObjectPath.of(s3, place) / f"deeper/{old[0]}").read_bytes() == b"old"

    spare = sites.new("primary", storage=site.store, admin_token=site.token)
    spare.variables = s3.variables
    listing, restore = commands_in("backup.md", "Restoring from S3")
    *kept, newest = json.loads(spare.run_here(*filled_in(listing[1:], {listing[3]: place}), "--json").stdout)
    assert ([each["file"] for each in kept], newest["size"] > 5 * 2**20) == ([f"{place}/{n}" for n in old[2:]], True)
    assert_one_line_error(spare.run_here("backup", "restore", place), "no backup", "backup list")
    assert_one_line_error(spare.run_here("backup", "restore", kept[0]["file"]), "damaged")
    assert spare.run_here(*filled_in(restore[1:], {restore[3]: newest["file"]})).returncode == 0
    assert (spare.start().contents(), backed_up_at(spare)) == ({"key": b"content"}, made_at)


@pytest.mark.long
def test_a_bucket_with_object_lock_takes_backups(sites, s3):
    site = sites.new("primary", backup_to=(place := locked_bucket(s3).new_url()))
    site.variables = s3.variables
    site.start()
    eventually(lambda: backed_up_at(site), 60)
    assert f"{place}/primary-" in site.run_here("backup", "list").stdout
