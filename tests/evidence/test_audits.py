import asyncio
import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from itertools import count

import pytest

from shared.db import manifest
from shared.db.engine import Database
from shared.settings import Settings
from shared.store.folder.store import FolderStore
from shared.wire.orders import AuditTask
from tests.support.damage import flip_a_byte
from tests.support.machine import assert_one_line_error, write_tree
from tests.support.s3_clients import boto
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually

RECIPE = "find . -type f -printf '%P\\0' | LC_ALL=C sort -z | xargs -0r sha256sum -- | sha256sum"


def differences(audit):
    return [(site.name, each.key, each.reason) for site in audit.sites for each in site.differences]


def test_anyone_can_recompute_the_digest_from_the_files(primary, type, tmp_path):
    files = {
        "a/b": b"1",
        "a.b": b"22",
        "a-b": b"",
        "Z": b"3",
        "é": b"4",
        "😀": b"5",
        "\uff5e": b"6",
        "back\\slash": b"7",
        "new\nline": b"8",
    }
    api = boto(primary.url, primary.client.add_token(type, "write", s3=True))
    for key, content in files.items():
        api.put_object(Bucket=type, Key=key, Body=content)
    primary.client.put(type, "gone", b"")
    primary.client.delete(type, "gone")
    folder = write_tree(tmp_path / "files", files)
    digest = subprocess.run(RECIPE, shell=True, cwd=folder, capture_output=True, text=True, check=True).stdout[:64]

    result = primary.run("audit", type, "--json", "--html", report := tmp_path / "report.html")
    audit = json.loads(result.stdout)
    assert (result.returncode, audit["agree"]) == (0, True)
    assert [site["name"] for site in audit["sites"]] == ["primary", "secondary"]
    for site in audit["sites"]:
        tally = site["types"][type]
        assert (tally["count"], tally["bytes"], tally["digest"]) == (9, 9, digest)
        assert tally["oldest_verified_at"]
    assert all(words in report.read_text() for words in ("Both sites held the same 9 files", digest, RECIPE))

    assert audit["id"] in primary.run("audits").stdout
    assert json.loads(primary.run("audits", audit["id"], "--json").stdout) == audit
    assert (
        primary.http.post("audits", json={"type": type, "prefix": "a/"}).json()["sites"][1]["types"][type]["count"] == 1
    )


def test_bad_audits_are_refused(primary, secondary, tmp_path):
    assert_one_line_error(primary.run("audit", "nothing"), "no type")
    assert_one_line_error(primary.run("audit", "--html", tmp_path / "no/report.html"), "--html", status=2)
    assert_one_line_error(primary.run("reverify", "upload/typo", "--all-sites"), "no blob")
    assert_one_line_error(secondary.run("audit"), primary.url)
    assert problem_of(primary.http.post("audits", json={"prefix": "../a"})) == (422, "invalid_key")


@pytest.mark.long
def test_reading_again_names_damage_even_though_it_heals(sites):
    primary, secondary = pair = sites.pair()
    blobs = {key: primary.client.put("upload", key, key.encode()) for key in ("<b>rot", "lost", "fine", "own")}
    pair.settle()
    flip_a_byte(secondary.file_of(blobs["<b>rot"]))
    secondary.file_of(blobs["lost"]).unlink()
    flip_a_byte(primary.file_of(blobs["own"]))
    assert primary.client.audit().agree  # it goes by the last reading

    audit = primary.client.audit(reverify=True)
    expected = [("primary", "own", "damaged"), ("secondary", "<b>rot", "damaged"), ("secondary", "lost", "missing")]
    assert (audit.agree, differences(audit)) == (False, expected)
    assert "upload/&lt;b&gt;rot" in primary.client.audit_report(audit.id)
    shown = primary.run("audits", audit.id)
    assert (shown.returncode, "secondary: upload/lost: missing" in shown.stdout) == (1, True)

    eventually(lambda: len([*primary.client.events(kinds=["blob.healed"])]) == 3)
    healed = primary.client.audit(reverify=True)
    assert healed.agree
    assert all(site.oldest_verified_at > healed.as_of for site in (*healed.sites, *primary.client.audit().sites))


@pytest.mark.long
def test_records_that_differ_are_named_and_filters_are_allowed_for(sites):
    primary, secondary = pair = sites.pair()
    primary.client.control_site("secondary", exclude=["upload/tmp"])
    primary.client.put_type("local", replication_enabled=False)
    primary.client.put("local", "a", b"")
    primary.client.put_archive("upload", archive_of({"tmp/a": b"", **{f"{n:04}": b"" for n in range(5100)}}))
    audit = primary.client.audit()
    assert (audit.agree, audit.uncopied_count) == (True, 2)
    assert [(site.count, site.excluded_count) for site in audit.sites] == [(5102, 0), (5100, 2)]
    assert "excluded on purpose" in primary.client.audit_report(audit.id)

    pair.settle()
    secondary.sql("UPDATE blobs SET key = '0007x' WHERE key = '0007'")
    secondary.sql("UPDATE blobs SET checksum = sha256('other') WHERE key = '5050'")
    audit = primary.client.audit("upload")
    found = [("secondary", "0007", "missing"), ("secondary", "0007x", "extra"), ("secondary", "5050", "different")]
    assert (audit.agree, differences(audit)) == (False, found)


@pytest.mark.long
def test_a_paused_site_a_lost_store_and_a_site_that_never_ran_each_fail(sites):
    primary, secondary = sites.pair()
    primary.client.control_site("secondary", paused=True)
    primary.client.put("upload", "new", b"x")
    assert differences(audit := primary.client.audit()) == [("secondary", "new", "unverified")]
    assert not audit.agree

    primary.client.delete("upload", "new")
    secondary.store.rename(secondary.dir / "unmounted")
    audit = primary.client.audit()
    assert (audit.agree, "--storage" in audit.sites[1].trouble) == (False, True)

    (secondary.dir / "unmounted").rename(secondary.store)
    primary.client.add_site("never")
    audit = primary.client.audit()
    assert [(site.name, site.state, site.agrees) for site in audit.sites] == [
        *(("primary", "done", True), ("never", "silent", False), ("secondary", "done", True))
    ]
    assert not audit.agree


@pytest.mark.long
def test_a_frozen_site_fails_an_audit_and_reverifies_when_it_is_back(sites):
    primary, secondary = pair = sites.pair()
    primary.client.put("upload", "a", b"x")
    pair.settle()
    secondary.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        reverify = threads.submit(primary.run, "reverify", "--all-sites", "--wait", "--json")
        audit = primary.run("audit")
    assert (audit.returncode, "secondary: It has not answered" in audit.stdout) == (1, True)
    state = json.loads(reverify.result().stdout)
    assert (reverify.result().returncode, [site["state"] for site in state["sites"]]) == (1, ["done", "silent"])
    secondary.process.send_signal(signal.SIGCONT)
    eventually(lambda: primary.client.get_reverification(state["id"]).sites[1].state == "done")
    assert secondary.client.status().types["upload"].oldest_verified_at.isoformat() > state["created_at"]
    assert not next(primary.client.audits()).agree


@pytest.mark.long
def test_audits_agree_while_keys_are_written_overwritten_and_deleted(sites):
    primary, _ = sites.pair()
    stop = threading.Event()

    def write(name):
        for n in count():
            primary.client.put("upload", f"{name}/hot", os.urandom(8))
            primary.client.put("upload", f"{name}/{n}", os.urandom(8))
            if n % 2:
                primary.client.delete("upload", f"{name}/{n - 1}")
            if stop.is_set():
                return

    with ThreadPoolExecutor() as threads:
        writers = threads.map(write, "ab")
        try:
            audits = [primary.client.audit("upload", reverify=bool(n % 2)) for n in range(6)]
        finally:
            stop.set()
        list(writers)
    for audit in audits:
        assert (audit.agree, differences(audit)) == (True, [])
        then = {f"upload/{blob.key}" for blob in primary.client.blobs("upload", as_of=audit.as_of)}
        assert {site.count for site in audit.sites} == {len(then - {*audit.left_out})}
        assert len({site.types["upload"].digest for site in audit.sites}) == 1


@pytest.mark.long
def test_a_blob_that_is_deleted_before_a_site_has_it_is_left_out_everywhere_and_named(sites):
    primary, secondary = sites.pair()
    secondary.process.send_signal(signal.SIGSTOP)
    for key in ("stays", "goes"):
        primary.client.put("upload", key, b"x")
    id = primary.http.post("audits?wait=0").json()["id"]
    primary.client.delete("upload", "goes")
    secondary.process.send_signal(signal.SIGCONT)
    audit = primary.client.get_audit(id, wait=60)
    assert (audit.agree, audit.left_out, [site.count for site in audit.sites]) == (True, ["upload/goes"], [1, 1])


@pytest.mark.long
def test_a_reverify_of_all_sites_says_what_each_has_read_and_found(sites):
    primary, secondary = pair = sites.pair()
    blob = primary.client.put("upload", "in/a", b"a")
    primary.client.put_archive("upload", archive_of({"in/b": b"b", "out": b"c"}))
    pair.settle()
    flip_a_byte(secondary.file_of(blob))
    result = primary.run("reverify", "upload/in", "--recursive", "--all-sites", "--wait")
    lines = ["primary has read 2 blobs again.", "secondary has read 2 blobs again, and found 1 damaged."]
    assert (result.returncode, result.stdout.splitlines()) == (1, lines)
    eventually(lambda: primary.run("reverify", "--all-sites", "--wait").returncode == 0)


@pytest.mark.long
async def test_the_manifest_is_that_of_its_time_wherever_later_changes_fall_among_its_batches(
    primary, type, monkeypatch
):
    client, keys = primary.client, [f"{n:02}" for n in range(30)]
    then = {key: client.put(type, key, key.encode()).sha256 for key in keys}
    client.delete(type, "07")
    del then["07"]
    as_of = client.status().as_of
    client.restore(type, key="07")
    client.delete_keys(type, keys[2:7] + keys[20:])
    for key in ("01", "03", "12", "12", "12a", "12b", "12c", "12d", "99"):
        client.put(type, key, os.urandom(4))
    client.restore(type, key="25")

    monkeypatch.setattr(manifest, "_BATCH", 3)
    monkeypatch.setattr(manifest, "_LIVE", manifest._LIVE.limit(3))
    task, after, found = AuditTask(as_of=as_of, position=0, types=[type], reaches={}), "", []
    async with aclosing(Database(Settings(database_url=primary.settings["database_url"]))) as db:
        while after is not None:
            copies, after = await manifest.batch_after(db, task, type, after)
            found += [(copy.key, copy.sha256) for copy in copies]
    assert found == [*then.items()]


def read_slowly():
    checksums = FolderStore.checksums

    async def slow(*arguments):
        await asyncio.sleep(4)
        return await checksums(*arguments)

    FolderStore.checksums = slow


@pytest.mark.long
def test_an_audit_waits_for_a_reading_that_outlasts_the_silence_timeout(sites):
    primary = sites.new("primary", silence_timeout=1)
    primary.sabotage = read_slowly
    primary.start().client.put("upload", "a", b"x")
    primary.client.copy("upload", key="a", to="b")
    assert primary.client.audit().agree


@pytest.mark.long
def test_a_reverify_of_a_type_that_was_removed_meanwhile_ends(sites):
    primary, secondary = sites.pair()
    secondary.stop()
    primary.client.put_type("gone")
    id = primary.client.reverify_all_sites("gone").id
    boto(primary.url, primary.client.add_token("s3", "admin", s3=True)).delete_bucket(Bucket="gone")
    secondary.start()
    eventually(lambda: {site.state for site in primary.client.get_reverification(id).sites} == {"done"})
