import json
import shutil
import stat
import zipfile

import pytest

from tests.support.machine import assert_one_line_error, geoblob
from tests.support.manual import commands_in, filled_in
from tests.support.waiting import eventually


@pytest.mark.long
@pytest.mark.parametrize("database", [{"database_url": None}, {}], ids=["embedded", "external"])
def test_the_drill_back_up_write_more_restore_and_get_the_later_blobs_back(sites, tmp_path, database):
    pair = sites.unstarted_pair()
    primary, secondary = pair.primary.launch(**database), pair.secondary.start()
    places = {"/backups/primary.zip": tmp_path / "primary.zip"}
    [create], [restore, give_back] = (
        [filled_in(words[1:], places) for words in commands_in("backup.md", heading)]
        for heading in ("Backing up", "Restoring a primary")
    )
    primary.await_serving().client.put("upload", 'early, "quoted" \\N', b"1", metadata={"a": ""})
    token = primary.client.add_token("ci", "read", types=["upload"]).token
    assert "knows 1 blob" in primary.run_here(*create).stdout
    assert stat.S_IMODE((tmp_path / "primary.zip").stat().st_mode) == 0o600
    primary.client.put("upload", "late", b"2")
    pair.settle()
    everything = pair.assert_same_blobs()

    assert_one_line_error(primary.run_here(*restore), "Stop")
    primary.stop()
    assert_one_line_error(primary.run_here(*[word for word in restore if word != "--force"]), "--force")
    assert primary.run_here(*restore).returncode == 0

    assert primary.start().counts()["count"] == 1
    assert primary.status()["database_restored_at"]
    eventually(lambda: secondary.status()["stranded_count"] == 1)
    assert secondary.run(*give_back).stdout == "Returned 1 blob.\n"
    pair.settle()
    assert pair.assert_same_blobs() == everything
    with primary.http_with(token) as reader:
        assert reader.get("blobs/upload/late").content == b"2"


@pytest.mark.long
def test_a_secondary_moves_into_a_new_embedded_database_and_downloads_nothing_again(sites, tmp_path):
    pair = sites.unstarted_pair()
    secondary = pair.secondary.launch(database_url=None)
    pair.primary.start().client.put("upload", "key", b"content")
    secondary.await_serving()
    pair.settle()
    secondary.stop()
    assert secondary.run_here("backup", "create", tmp_path / "backup").returncode == 0
    shutil.move(secondary.dir / "postgres", tmp_path / "old postgres")

    assert geoblob("backup", "restore", tmp_path / "backup", "--dir", secondary.dir).returncode == 0

    status = secondary.start().client.wait_until_verified(30)
    assert (status.healthy, status.downloaded_bytes, status.database_restored_at) == (True, 7, None)
    assert secondary.contents() == {"key": b"content"}


def test_a_bad_file_is_refused_before_anything_changes(primary, tmp_path):
    primary.run_here("backup", "create", good := tmp_path / "good")
    content = good.read_bytes()
    (tmp_path / "cut").write_bytes(content[:-30])
    (tmp_path / "flipped").write_bytes(content[:80] + bytes([content[80] ^ 1]) + content[81:])
    with zipfile.ZipFile(good) as old, zipfile.ZipFile(tmp_path / "newer", "w") as new:
        new.writestr("manifest.json", json.dumps(json.loads(old.read("manifest.json")) | {"format": 99}))

    for name, cause in {"cut": "damaged", "flipped": "damaged", "newer": "Upgrade", "absent": "No such file"}.items():
        assert_one_line_error(geoblob("backup", "restore", tmp_path / name, "--dir", tmp_path / "site"), cause)
    assert not (tmp_path / "site").exists()
    for no_file in (tmp_path, f"{tmp_path}/new/", "-"):
        assert_one_line_error(primary.run_here("backup", "create", no_file), "must name a file", status=2)


def test_force_does_not_excuse_the_backup_of_another_site(sites, primary, secondary, tmp_path):
    site = sites.new("primary").start()
    site.client.put("upload", "key", b"content")
    site.stop()
    for other, cause in ((primary, "another site"), (secondary, "not of a primary")):
        other.run_here("backup", "create", tmp_path / "wrong")
        assert_one_line_error(site.run_here("backup", "restore", tmp_path / "wrong", "--force"), cause)
    assert site.start().contents() == {"key": b"content"}


@pytest.mark.long
def test_a_rule_of_expiry_that_a_restore_brings_back_waits(sites, tmp_path):
    site = sites.new("primary").start()
    site.client.put_type("upload", expire_after=3600)
    site.client.put("upload", "key", b"content")
    site.run_here("backup", "create", tmp_path / "backup")
    site.client.put_type("upload")
    site.stop()
    assert "Blobs of upload expire" in site.run_here("backup", "restore", tmp_path / "backup", "--force").stdout
    site.sql("UPDATE blobs SET changed_at = changed_at - interval '1 day'")

    site.start().client.wait_until_verified(30)
    [(held_until,)] = site.sql("UPDATE site_identity SET restored_at = restored_at - interval '7d' RETURNING now()")
    [expired] = eventually(lambda: list(site.client.trash("upload")))
    assert expired.deleted_at > held_until


@pytest.mark.long
def test_expiry_also_waits_after_a_restore_onto_a_new_machine(sites, tmp_path):
    lost = sites.new("primary").start()
    lost.client.put_type("upload", expire_after=3600)
    lost.client.put("upload", "key", b"content")
    lost.run_here("backup", "create", tmp_path / "backup")
    site = sites.new("primary")
    assert site.run_here("backup", "restore", tmp_path / "backup").returncode == 0
    site.start().client.accept_store()
    assert site.status()["database_restored_at"]
