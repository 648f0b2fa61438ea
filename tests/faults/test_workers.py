import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial

import httpx
import pytest

from shared.db import requests
from shared.db.engine import Database
from shared.settings import Settings
from shared.store.folder.writer import FolderWriter
from shared.upkeep import redo
from shared.wire.replication import SMALL_BLOB
from tests.support.proxy import Hold
from tests.support.sites import archive_of
from tests.support.waiting import eventually

LARGE = os.urandom(2 * SMALL_BLOB)


@pytest.mark.long
@pytest.mark.parametrize("content", [b"small", LARGE], ids=["small", "large"])
def test_the_work_of_a_killed_and_of_a_frozen_worker_is_reclaimed(sites, proxy, content):
    primary, killed = sites.pair(through=proxy, lease="1s")
    proxy.rule = first = Hold(after=len(content) // 2)
    blob = primary.client.put("upload", "key", content)
    assert first.reached.wait(30)
    killed.kill()

    proxy.rule = second = Hold(after=1)
    frozen = sites.another_process_of(killed).start()
    assert second.reached.wait(30)
    frozen.process.send_signal(signal.SIGSTOP)

    proxy.behave()
    survivor = sites.another_process_of(killed).start()
    survivor.client.wait_until_verified(30)
    row = "SELECT state, retry_count, last_synced_at, verified_at, lease_token FROM blob_registry"
    before = survivor.sql(row)

    first.released.set()
    second.released.set()
    frozen.process.send_signal(signal.SIGCONT)
    eventually(lambda: not killed.temporary_files())
    frozen.stop()
    assert survivor.sql(row) == before
    assert killed.file_of(blob).read_bytes() == content


@pytest.mark.long
def test_a_large_blob_trickles_for_ten_leases_and_resumes_after_a_restart_at_90_percent(sites, proxy):
    primary, secondary = pair = sites.pair(through=proxy, lease="1s", silence_timeout="3s")
    hold, ranges = Hold(after=len(LARGE) * 9 // 10), []

    def trickle(chunks):
        for chunk in chunks:
            proxy.closing.wait(len(chunk) / len(LARGE) * 11.5)
            yield chunk

    def rule(exchange):
        if exchange.route == "content":
            ranges.append(int(exchange.request_headers["range"].removeprefix("bytes=").partition("-")[0]))
            if not hold.released.is_set():
                exchange.body = trickle(exchange.body)
                hold(exchange)

    proxy.rule = rule
    blob = primary.client.put("upload", "large", LARGE)
    assert hold.reached.wait(60)
    assert (ranges, secondary.client.registry_entry("upload", "large").retry_count) == ([0], 0)
    secondary.kill()
    hold.released.set()
    secondary.start()
    pair.settle()

    assert len(ranges) == 2
    assert ranges[1] >= len(LARGE) * 0.75
    assert secondary.file_of(blob).read_bytes() == LARGE
    assert secondary.temporary_files() == []


@pytest.mark.long
def test_a_partial_that_turns_out_wrong_is_started_over(sites):
    primary, secondary = pair = sites.pair()
    primary.client.put_type("upload", replication_enabled=False)
    blob = primary.client.put("upload", "large", LARGE)
    pair.settle()
    secondary.stop()
    (secondary.store / "tmp").mkdir(exist_ok=True)
    (secondary.store / f"tmp/partial-{blob.id}").write_bytes(bytes(1000))
    secondary.sql("UPDATE blob_states SET wanted = true")  # so that the sweeper leaves the partial
    primary.client.put_type("upload")
    secondary.start()
    pair.settle()
    assert secondary.file_of(blob).read_bytes() == LARGE
    assert secondary.client.status().downloaded_bytes == 2 * len(LARGE) - 1000


def redo_in_small_batches_and_die_midway():
    requests.BATCH_COUNT, redo._ANSWER_WITHIN = 20, 0
    next_batch, calls = redo._next_batch, itertools.count()

    async def next_batch_or_die(*arguments):
        if next(calls) == 15:
            os.kill(os.getpid(), signal.SIGKILL)
        return await next_batch(*arguments)

    redo._next_batch = next_batch_or_die


@pytest.mark.long
def test_resync_all_spans_many_batches_during_uploads_and_a_restart(sites):
    primary, secondary = pair = sites.unstarted_pair(lease="2s")
    secondary.sabotage = redo_in_small_batches_and_die_midway
    secondary.launch()
    files = {f"old/{n}": b"%d" % n for n in range(600)}
    primary.start().client.put_archive("upload", archive_of(files))
    secondary.await_serving()
    pair.settle()
    started = secondary.client.status().as_of
    enough = threading.Event()

    def upload_and_read():
        count = 0
        while count < 5000 and not enough.is_set():
            primary.client.put("upload", f"recent/{(count := count + 1)}", b"new")
            key = f"old/{count * 37 % len(files)}"
            try:
                assert secondary.http.get(f"blobs/upload/{key}?local=true").content == files[key]
            except httpx.TransportError:
                continue  # it is restarting
        return count

    with ThreadPoolExecutor(1) as thread:
        uploads = thread.submit(upload_and_read)
        try:
            assert not secondary.client.resync().done
            secondary.process.wait(30)
            secondary.sabotage = None
            secondary.start()
            secondary.client.wait_until_verified(90)
        finally:
            enough.set()
    pair.settle()

    assert secondary.counts()["verified_count"] == len(files) + uploads.result()
    assert secondary.sql("SELECT count(*) FROM blob_registry WHERE last_synced_at < $1", started) == [(0,)]


def die_after_placing(switch):
    place = FolderWriter._place

    def place_and_die(self, *arguments):
        failures = place(self, *arguments)
        if switch.exists():
            switch.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return failures

    FolderWriter._place = place_and_die


@pytest.mark.long
def test_a_death_between_write_and_commit_loses_nothing_and_removes_nothing(sites, tmp_path):
    primary, secondary = pair = sites.unstarted_pair(lease="1s", trash_retention="0s")
    for site in pair:
        site.sabotage = partial(die_after_placing, tmp_path / site.role)
        site.launch()
    acknowledged = primary.await_serving().client.put("upload", "key", b"acknowledged")
    secondary.await_serving()
    pair.settle()
    (primary.store / "notes.txt").write_text("not ours")

    def slow_body(go_on):
        yield bytes(2**21)
        assert go_on.wait(60)
        yield b"end"

    with ThreadPoolExecutor(1) as thread:
        cut_off = thread.submit(primary.http.put, "blobs/upload/cut", content=slow_body(go_on := threading.Event()))
        eventually(primary.temporary_files)
        (tmp_path / "primary").touch()
        with pytest.raises(httpx.TransportError):
            primary.http.put("blobs/upload/key", content=b"never acknowledged")
        go_on.set()
        assert isinstance(cut_off.exception(), httpx.TransportError)
        [leftover] = primary.temporary_files()
        [orphan] = set(primary.blob_files()) - {primary.file_of(acknowledged)}

        primary.start()
        slow = thread.submit(primary.client.put, "upload", "slow", slow_body(go_on := threading.Event()))
        eventually(lambda: primary.status()["unknown_file_count"] == 2 and not leftover.exists())
        (tmp_path / "secondary").touch()
        go_on.set()
        assert slow.result().size == 2**21 + 3

    assert set(primary.client.failures().unknown_files) == {orphan.name, "./notes.txt"}
    assert orphan.read_bytes() == b"never acknowledged"
    assert primary.client.get("upload", "key") == b"acknowledged"

    secondary.process.wait(30)
    secondary.start()
    pair.settle()
    assert len(pair.assert_same_blobs()) == len(secondary.blob_files()) == 2
    assert secondary.client.status().downloaded_bytes == len(b"acknowledged") + 2**21 + 3


@pytest.mark.long
async def test_a_process_that_freezes_after_preparing_a_statement_loses_its_locks(sites):
    site = sites.new("primary", lease="1s").start()
    async with aclosing(Database(Settings(database_url=site.settings["database_url"], lease=1))) as db:
        frozen = await db.connect()
        await frozen.execute("BEGIN; LOCK TABLE blobs")
        await frozen.prepare("SELECT 1")
        assert site.http.put("blobs/upload/key", content=b"1").status_code == 201
        frozen.terminate()
