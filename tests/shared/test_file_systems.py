"""A folder store on FUSE, on NFS, under an old kernel and on a slow disk."""

import asyncio
import errno
import fcntl
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import aclosing
from pathlib import Path
from uuid import uuid4

import pytest

from shared.store.contract import Marker
from shared.store.drafts import Target, drafts_in
from shared.store.folder import durable
from shared.units import CHUNK
from shared.wire.errors import GeoblobError
from tests.support.machine import program, write_tree
from tests.support.stores import NAME, OTHER, OWNER, chunks, opened, put, sweep

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's system calls")
MANY = 2 * durable.SYNCFS_FROM


def run_on_kernel(release, monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "host", release, "#1", "x86_64")))


async def files_synced_singly(root, monkeypatch):
    """How many of a batch's files get an fsync of their own."""
    async with opened(root) as store:
        await store.write_marker(Marker(site_id=OWNER, epoch=1, checkpoint=1))
        fsync, synced = os.fsync, []
        monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_size) or fsync(file))
        async with drafts_in(store) as drafts:
            await drafts.stage(await drafts.write_many([(Target(f"{NAME}.{n}"), b"x") for n in range(MANY)]))
    return synced.count(1)


@pytest.mark.parametrize(("kernel", "singly"), [("4.18.0-553.el8", MANY), ("5.7.19", MANY), ("6.1.0-9-amd64", 0)])
async def test_syncfs_is_not_trusted_on_a_kernel_that_hides_its_errors(kernel, singly, monkeypatch):
    run_on_kernel(kernel, monkeypatch)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as tmpfs:
        assert await files_synced_singly(Path(tmpfs), monkeypatch) == singly


@pytest.mark.parametrize("type", [0x65735546, 0x6969, 0x794C7630, 0x1234], ids=["fuse", "nfs", "overlay", "unknown"])
async def test_syncfs_is_not_trusted_on_other_file_systems(type, tmp_path, monkeypatch):
    run_on_kernel("6.1.0", monkeypatch)
    monkeypatch.setattr(durable._libc, "fstatfs", lambda _, statfs: statfs.__setitem__(0, type) or 0)
    assert await files_synced_singly(tmp_path, monkeypatch) == MANY


@pytest.mark.long
async def test_each_file_is_synced_on_a_real_fuse_mount(tmp_path, monkeypatch):
    for folder in (behind := tmp_path / "behind", mount := tmp_path / "mount"):
        folder.mkdir()
    if subprocess.run([program("bindfs"), "--no-allow-other", behind, mount]).returncode:
        pytest.skip("this machine allows no FUSE mount")
    try:
        assert await files_synced_singly(mount, monkeypatch) == MANY
    finally:
        subprocess.run(["fusermount", "-uz", mount], check=True)


def lock_like_nfs(monkeypatch):
    """flock(2): "in order to place an exclusive lock, the file must be opened for writing"."""
    flock = fcntl.flock

    def nfs_flock(file, operation):
        if operation & fcntl.LOCK_EX and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", nfs_flock)


async def test_a_store_on_nfs_takes_writes_and_sweeps_only_what_the_dead_left(folder_store, monkeypatch):
    lock_like_nfs(monkeypatch)
    scratch = folder_store.root / "tmp"
    write_tree(scratch, {f"drafts-{'0' * 16}/7": b"dead", f"partial-{OTHER}": b"dead"})
    async with opened(folder_store.root) as other_process, drafts_in(folder_store) as drafts:
        live = await drafts.write(Target(NAME), chunks(b"live"))
        await sweep(other_process)
        assert await drafts.place({NAME: live}) == {}
    await folder_store.close()
    assert (await folder_store.read_many([(NAME, 4)]), os.listdir(scratch)) == ([b"live"], [])


async def test_a_lock_that_fails_leaks_no_descriptor(folder_store, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    before = set(os.listdir("/proc/self/fd"))
    for _ in range(5):
        with pytest.raises(GeoblobError, match="No locks available"):
            await put(folder_store, NAME, b"x")
    assert set(os.listdir("/proc/self/fd")) <= before


async def hash_it(store):
    await store.checksums([OTHER])


async def download_it(store):
    async with aclosing(store.read(OTHER, 0, 2 * CHUNK)) as content:
        await anext(content)


async def upload_one(store):
    await put(store, str(uuid4()), bytes(2 * CHUNK))


async def resume_one(store):
    write_tree(store.root / "tmp", {f"partial-{(name := str(uuid4()))}": b""})
    os.truncate(store.root / "tmp" / f"partial-{name}", 2 * CHUNK)
    async with drafts_in(store) as drafts:
        await drafts.resume(Target(name, 2 * CHUNK), lambda _: chunks())


async def walk(store):
    await anext(store.names())


@pytest.mark.parametrize(
    ("work", "call"),
    [
        (hash_it, "read"),
        (resume_one, "read"),
        (download_it, "pread"),
        (upload_one, "write"),
        (upload_one, "fsync"),
        (walk, "scandir"),
    ],
)
async def test_long_work_on_a_stuck_disk_holds_up_no_small_blob_probe_or_lookup(folder_store, monkeypatch, work, call):
    await put(folder_store, OTHER, bytes(2 * CHUNK))
    original, stuck, disk_moves = getattr(os, call), [], threading.Event()

    def slow_if_large(file, *more):
        if call == "scandir" or max(os.fstat(file).st_size, len(more[0]) if call == "write" else 0) > CHUNK:
            stuck.append(file)
            disk_moves.wait(60)
        return original(file, *more)

    with monkeypatch.context() as patched:
        patched.setattr(os, call, slow_if_large)
        long_work = asyncio.gather(*(work(folder_store) for _ in range(40)))  # the loop has at most 32 threads
        try:
            async with asyncio.timeout(20):
                while len(stuck) < 32:
                    await asyncio.sleep(0.01)
                await folder_store.check()
                await asyncio.get_running_loop().getaddrinfo("127.0.0.1", 80)
                await put(folder_store, NAME, b"small")
                assert [chunk async for chunk in folder_store.read(NAME, 0, 5)] == [b"small"]
                assert await folder_store.read_many([(NAME, 5)]) == [b"small"]
        finally:
            disk_moves.set()
            await long_work
