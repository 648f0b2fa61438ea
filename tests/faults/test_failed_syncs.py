"""A sync that fails is reported once. The page cache keeps the bytes, and the next sync succeeds without them."""

import errno
import hashlib
import os
from functools import partial

import pytest

from shared.store.drafts import Target, drafts_in
from shared.store.folder import durable
from shared.wire.errors import GeoblobError
from shared.wire.replication import SMALL_BLOB
from tests.support.proxy import Hold
from tests.support.stores import NAME, chunks, put, sweep
from tests.support.waiting import eventually

HELLO = Target(NAME, 5, hashlib.sha256(b"hello").hexdigest())
pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it needs /proc and posix_fadvise")


def fail_a_sync(of, patch=setattr, times=1):
    """The next sync of a path that ends in `of` fails. Returns the list of the paths that are synced."""
    fsync, synced = os.fsync, []

    def sync_or_fail(descriptor):
        nonlocal times
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        if path.endswith(of) and (times := times - 1) >= 0:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        fsync(descriptor)
        synced.append(path)

    patch(os, "fsync", sync_or_fail)
    return synced


async def download(store, until=None):
    """Returns where it started, and its draft, which it places if it is right."""
    starts = []

    def fetch(start):
        starts.append(start)
        return chunks(b"hello"[start:until], *[EOFError()] * bool(until))

    async with drafts_in(store) as drafts:
        if (draft := await drafts.resume(HELLO, fetch)).sha256 == HELLO.sha256:
            await drafts.place({NAME: draft})
    return starts[0], draft


async def test_a_partial_whose_sync_failed_is_downloaded_anew(folder_store, monkeypatch):
    fail_a_sync(f"partial-{NAME}", monkeypatch.setattr)
    with pytest.raises(GeoblobError, match="Input/output error"):
        await download(folder_store)
    assert await sweep(folder_store, drop=False) == []
    assert (await download(folder_store))[0] == 0


async def test_a_lost_write_that_the_partials_writer_never_heard_of_starts_it_over(folder_store, monkeypatch):
    with pytest.raises(EOFError):
        await download(folder_store, until=3)
    fail_a_sync(f"partial-{NAME}", monkeypatch.setattr)
    assert (await download(folder_store))[0] == 0
    assert await folder_store.read_many([(NAME, 5)]) == [b"hello"]


async def test_a_partial_whose_writer_heard_of_a_lost_write_and_died_is_hashed_from_the_disk(folder_store, monkeypatch):
    with pytest.raises(EOFError):
        await download(folder_store, until=3)
    monkeypatch.setattr(os, "posix_fadvise", lambda file, *_: os.pwrite(file, b"\0\0\0", 0))  # what the disk has
    _, draft = await download(folder_store)
    assert draft.sha256 == hashlib.sha256(b"\0\0\0lo").hexdigest()
    assert await sweep(folder_store, drop=False) == await folder_store.present([NAME]) == []


async def test_a_second_sync_does_not_save_drafts_whose_first_failed(folder_store, monkeypatch):
    async with drafts_in(folder_store) as drafts:
        [draft] = await drafts.write_many([(HELLO, b"hello")])
        fail_a_sync(os.listdir(drafts.folder)[0], monkeypatch.setattr)
        for attempt in (drafts.place({}), drafts.place({NAME: draft})):
            with pytest.raises(GeoblobError):
                await attempt
    assert await folder_store.present([NAME]) == []


async def test_the_source_of_a_link_whose_sync_failed_stays_but_leaves_the_cache(folder_store, monkeypatch, tmp_path):
    (source := tmp_path / "source").write_bytes(b"hello")
    dropped = []
    monkeypatch.setattr(os, "posix_fadvise", lambda file, *_: dropped.append(os.fstat(file).st_ino))
    fail_a_sync("", monkeypatch.setattr)
    with pytest.raises(GeoblobError):
        async with drafts_in(folder_store) as drafts:
            await drafts.link({NAME: str(source)})
            await drafts.place({})
    assert (dropped, source.read_bytes()) == ([source.stat().st_ino], b"hello")


async def test_a_file_that_a_retry_finds_in_place_is_written_anew_and_never_removed(folder_store, monkeypatch):
    await put(folder_store, NAME, b"hello")
    [path] = folder_store.root.glob(f"*/*/{NAME}")
    with path.open("rb") as found:
        synced = fail_a_sync("", monkeypatch.setattr)
        with pytest.raises(GeoblobError):
            async with drafts_in(folder_store) as drafts:
                await drafts.make_durable([HELLO])
        async with drafts_in(folder_store) as drafts:
            assert await drafts.make_durable([HELLO._replace(sha256="0" * 64)]) == []
            assert os.path.samestat(os.fstat(found.fileno()), path.stat())
            assert await drafts.make_durable([HELLO]) == [NAME]
        assert not os.path.samestat(os.fstat(found.fileno()), path.stat())
    assert (path.read_bytes(), str(path.parent) in synced) == (b"hello", True)


async def test_nothing_is_verified_while_a_folder_cannot_be_synced(folder_store, monkeypatch):
    fail_a_sync(f"{NAME[:4]}/{NAME[4:7]}", monkeypatch.setattr, times=2)
    for attempt in (put(folder_store, NAME, b"hello"), folder_store.checksums([NAME])):
        with pytest.raises(GeoblobError):
            await attempt
    assert await folder_store.checksums([NAME]) == [HELLO.sha256]


def test_a_new_store_whose_entry_was_not_synced_is_made_anew(tmp_path, monkeypatch):
    synced = fail_a_sync(str(tmp_path), monkeypatch.setattr)
    with pytest.raises(OSError, match="Input/output error"):
        durable.make_folder(tmp_path / "blobs")
    durable.make_folder(tmp_path / "blobs")
    assert synced == [str(tmp_path)]


@pytest.mark.long
def test_a_download_resumes_after_a_kill_but_not_after_a_failed_sync(sites, proxy):
    primary, secondary = pair = sites.unstarted_pair(through=proxy, lease=2)
    content, starts = os.urandom(SMALL_BLOB + 2**20), []
    blob = primary.start().client.put("upload", "large", content)
    hold = Hold(after=SMALL_BLOB)

    def watch(exchange):
        if exchange.route == "content":
            starts.append(int(exchange.request_headers["range"].removeprefix("bytes=").partition("-")[0]))
        hold(exchange)

    proxy.rule = watch
    secondary.start()
    [left] = eventually(lambda: [path for path in secondary.temporary_files() if path.stat().st_size])
    secondary.kill()
    hold.released.set()
    kept = left.stat().st_size

    secondary.sabotage = partial(fail_the_sync_of_a_whole_partial, blob)
    secondary.start()
    pair.settle()
    assert starts == [0, kept, 0]
    assert secondary.file_of(blob).read_bytes() == content


def fail_the_sync_of_a_whole_partial(blob):
    fsync = os.fsync

    def fail_once(descriptor):
        if os.fstat(descriptor).st_size != blob.size:
            return fsync(descriptor)
        os.fsync = fsync
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    os.fsync = fail_once
