"""What only a folder does. test_store.py has the contract."""

import hashlib
import os
import shutil
import sys

import pytest

from shared.store.contract import Marker
from shared.store.drafts import Target, drafts_in
from shared.store.folder.store import FolderStore
from shared.wire.errors import GeoblobError
from tests.support.machine import write_tree
from tests.support.stores import NAME, OTHER, OWNER, chunks, put, sweep


@pytest.fixture
def store(folder_store):
    return folder_store


async def test_a_mount_that_is_lost_during_a_checkpoint_gets_no_marker(store, tmp_path):
    store.root.rename(tmp_path / "unmounted")
    store.root.mkdir()
    with pytest.raises(GeoblobError) as caught:
        await store.write_marker(Marker(site_id=OWNER, epoch=1, checkpoint=2), update=True)
    assert (caught.value.code, os.listdir(store.root)) == ("store_missing", [])


async def test_a_store_that_is_gone_is_not_a_missing_blob(store):
    await put(store, NAME, b"abc")
    shutil.rmtree(store.root)
    with pytest.raises(GeoblobError) as caught:
        await store.checksums([NAME])
    assert caught.value.code == "store_missing"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can drop a file from the page cache")
async def test_only_the_first_read_back_may_come_from_the_page_cache(store, monkeypatch):
    await put(store, NAME, b"a")
    await put(store, OTHER, b"b")
    dropped = []
    monkeypatch.setattr(os, "posix_fadvise", lambda file, *advice: dropped.append((os.pread(file, 1, 0), *advice)))
    await store.checksums([NAME, OTHER], cached_will_do={NAME})
    assert dropped == [(b"b", 0, 0, os.POSIX_FADV_DONTNEED)]


async def test_a_partial_outlives_its_writer_and_the_sweep_spares_live_drafts(store):
    whole, starts = hashlib.sha256(b"hello").hexdigest(), []

    def fetch(*pieces):
        return lambda start: starts.append(start) or chunks(*pieces)

    with pytest.raises(EOFError):
        async with drafts_in(store) as drafts:
            await drafts.resume(Target(NAME, 5, whole), fetch(b"hel", EOFError()))

    other_process = FolderStore(store.root, OWNER)
    async with drafts_in(store) as drafts:
        resumed = await drafts.resume(Target(NAME, 5, whole), fetch(b"lo"))
        plain = await drafts.write(Target(OTHER), chunks(b"x"))
        await sweep(other_process)
        assert await drafts.place({NAME: resumed, OTHER: plain}) == {}
    assert (starts, await store.read_many([(NAME, 5), (OTHER, 1)])) == ([0, 3], [b"hello", b"x"])


async def test_files_that_were_in_the_scratch_folder_before_are_reported_and_left(store):
    theirs = {"tmp/notes.txt": b"1", "tmp/project/thesis.txt": b"2", "tmp/partial-results": b"3"}
    write_tree(store.root, theirs)
    await put(store, NAME, b"abc")
    await sweep(store)
    assert {name async for names in store.names() for name in names} == {NAME, *(f"./{name}" for name in theirs)}
