"""Getting back to one primary that has everything, after a restore or the loss of a site."""

import json
import shutil
import zipfile

import pytest

from tests.failover.stale_backup import pair_with_a_stale_backup
from tests.support.clocks import in_days, now, set_clock
from tests.support.damage import back_up
from tests.support.machine import assert_one_line_error
from tests.support.sites import assert_settled
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

PLACE = "SELECT position, listing, cursor FROM site_identity"


def restore(site, backup):
    site.stop()
    site.start(database_url=backup)


def test_a_stale_primary_does_not_reset_a_secondarys_position(sites, postgres):
    a, b, backup = pair_with_a_stale_backup(sites, postgres)
    b.stop()
    before = b.sql(PLACE)
    restore(a, backup)
    b.start()

    eventually(lambda: a.log.read_text().count("another primary has taken over") and b.problems() == {"stale_primary"})
    report = b.client.promote(force=True, dry_run=True)
    assert (report.position, report.relisting, b.sql(PLACE)) == (before[0][0], False, before)

    a.stop()
    b.sql("UPDATE site_identity SET relisting = true")
    assert "It is relisting" in b.run("promote", "--force", "--dry-run").stdout


def test_a_return_does_not_remake_a_type_without_its_protection(sites, postgres):
    a, b = pair = sites.pair()
    a.client.change_type("upload", versioning=True)
    a.client.put("upload", "held", b"1")
    backup = back_up(a, postgres)
    a.client.put_type("vault", expire_after=86_400)
    retention = {"mode": "governance", "seconds": 3600}
    made = a.client.change_type("vault", versioning=True, keep_versions=600, retention=retention, public=True)
    a.client.put("vault", "key", b"2")
    a.client.lock("upload", key="held", mode="compliance", until=in_days(1))
    pair.settle()
    restore(a, backup)
    eventually(lambda: b.problems() == {"stranded", "lock_overridden"} and not b.status()["relisting"])

    assert "made the type vault again" in b.run("stranded", "return").stdout
    [remade] = [type for type in a.client.types() if type.name == "vault"]
    assert remade.object_lock
    assert remade == made.model_copy(update={"public": False, "expire_after": None})
    assert a.sql("SELECT count(*) FROM events WHERE event = 'blob.locked' AND by = 'secondary'") == [(1,)]


def test_an_audit_does_not_pass_while_the_primary_has_lost_blobs(sites, postgres, tmp_path):
    a, b = pair = sites.pair()
    backup = back_up(a, postgres)
    a.client.put("upload", "later", b"1")
    pair.settle()
    restore(a, backup)
    eventually(lambda: b.problems() == {"stranded"})

    result = a.run("audit", "--html", tmp_path / "report.html")
    assert (result.returncode, "secondary: stranded: 1 blob" in result.stdout) == (1, True)
    assert "primary has lost files" in (tmp_path / "report.html").read_text()
    assert [problem.code for problem in a.client.audit().sites[1].problems] == ["stranded"]
    b.client.return_stranded()
    assert a.client.audit().agree


def test_rules_of_expiry_public_types_and_object_lock_do_not_go_unmentioned(sites, tmp_path):
    site = sites.new("primary").start()
    site.client.change_type("lfs_object", public=True)
    site.client.change_type("upload", versioning=True)
    attributes = {"object_lock": True, "lifecycle": [{"id": "old", "prefix": "tmp/", "expire_after": 86_400}]}
    site.sql(f"UPDATE blob_types SET attributes = '{json.dumps(attributes)}' WHERE name = 'upload'")
    [row] = [line for line in site.run("types").stdout.splitlines() if line.startswith("upload")]
    assert "after 1d (S3 rule for tmp/*)" in row
    assert "Object Lock" in row
    site.run_here("backup", "create", tmp_path / "backup")
    assert "Object Lock is off" in site.run("types", "set", "upload", "--no-versioning").stderr

    site.stop()
    said = " ".join(site.run_here("backup", "restore", tmp_path / "backup", "--force").stdout.split())
    for words in ("primary then, of epoch 1", "read the blobs of lfs_object", "Blobs of upload expire", "tokens"):
        assert words in said


def test_a_backup_from_before_a_promotion_does_not_lead_in_a_circle(sites, tmp_path):
    def saved():
        for file in (files := sorted(place.glob("*.zip"))):
            with zipfile.ZipFile(file) as archive:
                manifest = json.loads(archive.read("manifest.json"))
            yield file.name.partition("-")[0], manifest["role"], manifest["blob_count"], files[0]

    a, b = sites.unstarted_pair()
    a.start(pair="berlin").client.put("upload", "key", b"1")
    a.stop()
    b.start("--backup-to", str(place := tmp_path / "backups"))
    a.start()
    [(*first, oldest)] = eventually(lambda: list(saved()))
    assert first == ["berlin", "secondary", 1]
    b.client.promote()
    eventually(lambda: [role for _, role, *_ in saved()] == ["secondary", "primary"])
    eventually(lambda: a.role_now() == "secondary")

    b.stop()
    said = " ".join(b.run_here("backup", "restore", oldest, "--force").stdout.split())
    assert "a secondary then, at epoch 1" in said
    assert "promote --force" in said
    b.start()
    for site in (a, b):
        eventually(lambda site=site: "not_primary" in site.problems())
        [message] = [each["message"] for each in site.status()["problems"] if each["code"] == "not_primary"]
        assert "promote --force" in message
        assert site.url not in message
    a.client.promote(force=True)
    b.client.follow(a.url)
    assert_settled(a, b)


def test_a_lost_primarys_machine_is_not_left_as_an_empty_primary(sites):
    a, b = pair = sites.pair()
    a.client.put("upload", "key", b"1")
    pair.settle()
    a.kill()
    shutil.rmtree(a.store)
    b.client.promote(force=True)
    token = b.client.rotate_site_token("primary", 0).token
    empty = sites.new("primary").start()
    assert_one_line_error(empty.run("follow", b.url, "--site-token", token), "sites rotate")

    rebuilt = sites.new("secondary", primary_url=b.url, site_token=token).start()
    assert b.run("status", "--wait").returncode == 0
    assert_settled(b, rebuilt)


def test_a_successor_whose_clock_is_behind_does_not_misorder_versions(sites):
    a, b = sites.pair()
    set_clock(a, "1 hour")
    assert [each.code for each in b.client.promote(dry_run=True).obstacles] == ["clock_behind"]
    set_clock(a, "4 seconds")
    earlier = a.client.put("upload", "key", b"1")
    b.client.promote()
    assert b.client.put("upload", "key", b"2").created_at > earlier.created_at


def test_a_released_file_lock_does_not_come_back_and_equal_bytes_need_no_replacing(sites, postgres):
    def lock(path):
        answer = a.http.post(f"{a.url}/lfs/game/locks", json={"path": path}).raise_for_status()
        return answer.json()["lock"]["id"]

    a, b = pair = sites.pair()
    backup = back_up(a, postgres)
    for path in ("released.psd", "taken.psd", "untouched.psd"):
        lock(path)
    a.client.put("upload", "same", b"1")
    pair.settle()
    restore(a, backup)
    eventually(lambda: b.status()["stranded_count"] == 4)
    a.http.post(f"{a.url}/lfs/game/locks/{(id := lock('released.psd'))}/unlock", json={}).raise_for_status()
    lock("taken.psd")
    a.client.put("upload", "same", b"1")

    said = b.run("stranded", "return").stdout
    assert {blob.metadata["path"] for blob in a.client.blobs("lfs_lock")} == {"taken.psd", "untouched.psd"}
    assert all(f"{path} in game, of admin" in said for path in ("released.psd", "taken.psd"))
    assert "--replace" not in said
    assert b.http.get(f"blobs/lfs_lock/game/.locks/{id}").status_code == 404


def test_the_past_does_not_show_an_older_version_after_two_sites_have_returned_theirs(sites):
    a, b, c = sites.trio()
    a.client.change_type("upload", versioning=True)
    a.client.put("upload", "key", b"v3")
    a.client.wait_until_verified(60)
    b.stop()
    a.client.put("upload", "key", b"v4")
    a.client.wait_until_verified(60, secondaries=["c"])
    c.stop()
    times = {}
    for content in (b"v5", b"v6"):
        a.client.put("upload", "key", content)
        times[content] = now()
    a.kill()
    b.start().client.promote(force=True)
    for site, count in ((c, 1), (a, 2)):
        site.start().client.follow(b.url)
        eventually(lambda site=site, count=count: site.status().get("stranded_count") == count)
        site.client.return_stranded()

    assert {content: b.client.get("upload", "key", as_of=time) for content, time in times.items()} == {
        content: content for content in times
    }
