"""The contract of a store, for a folder and for a real S3 server."""

import hashlib
import os
from uuid import uuid4

import pytest

from shared.settings import Settings
from shared.store.contract import FileError, FileMissing, Marker
from shared.store.drafts import Target, drafts_in
from shared.store.opening import store_for
from shared.store.spool import spooled
from shared.wire.errors import GeoblobError
from tests.support.buckets import S3, ObjectPath
from tests.support.stores import NAME, OTHER, OWNER, chunks, put

LARGE = os.urandom(11 * 2**20)
sizes = pytest.mark.parametrize("content", [b"", b"hello", LARGE], ids=["empty", "small", "large"])


@pytest.fixture(params=["folder", S3])
async def store(request, tmp_path, monkeypatch):
    storage = root = tmp_path / "blobs"
    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
        root = ObjectPath.of(s3, storage := s3.new_url())
        for name, value in s3.variables.items():
            monkeypatch.setenv(name, value)
    store = store_for(settings := Settings(storage=storage), OWNER)
    store.root, store.settings = root, settings
    assert await store.read_marker() is None
    await store.write_marker(Marker(site_id=OWNER, epoch=1, checkpoint=1))
    yield store
    await store.close()


def files_in(store):
    return {
        path.name: path.read_bytes() for path in store.root.rglob("*") if path.is_file() and "json" not in path.name
    }


def sha256(content):
    return hashlib.sha256(content).hexdigest()


async def read(store, *arguments):
    return b"".join([chunk async for chunk in store.read(*arguments)])


@sizes
async def test_what_is_placed_is_one_plain_file_that_reads_back(store, content):
    async with drafts_in(store) as drafts:
        draft = await drafts.write(Target(NAME), chunks(content[:3], content[3:]))
        assert (draft.name, draft.size, draft.sha256) == (NAME, len(content), sha256(content))
        await drafts.place({NAME: draft})
    assert files_in(store) == {NAME: content}
    assert await store.checksums([NAME]) == [draft.sha256]
    assert await read(store, NAME) == await read(store, NAME, 0, len(content)) == content
    assert [name async for names in store.names() for name in names] == await store.present([NAME, OTHER]) == [NAME]


async def test_other_digests_are_computed_in_the_same_pass(store):
    async with drafts_in(store) as drafts:
        streamed = await drafts.write(Target(NAME, algorithms=["md5"]), chunks(LARGE[:3], LARGE[3:]))
        [small] = await drafts.write_many([(Target(OTHER, algorithms=["md5", "sha1"]), b"a")])
    assert (streamed.sha256, streamed.other_digests) == (sha256(LARGE), {"md5": hashlib.md5(LARGE).hexdigest()})
    assert small.other_digests == {name: hashlib.new(name, b"a").hexdigest() for name in ("md5", "sha1")}


async def test_ranges(store):
    await put(store, NAME, b"hello")
    assert [await read(store, NAME, *range) for range in [(1, 4), (3,), (2, 2), (4, 99)]] == [b"ell", b"lo", b"", b"o"]


async def test_a_checksum_is_of_the_bytes_as_they_are_now(store):
    await put(store, NAME, b"right")
    [path] = store.root.glob(f"*/*/{NAME}")
    path.write_bytes(b"wrong")
    assert await store.checksums([NAME]) == [sha256(b"wrong")]


@sizes
async def test_unplaced_and_broken_drafts_leave_nothing(store, content):
    with pytest.raises(EOFError):
        async with drafts_in(store) as drafts:
            await drafts.write_many([(Target(NAME), b"a"), (Target(OTHER), b"")])
            await drafts.write(Target(str(uuid4())), chunks(content, EOFError()))
    assert files_in(store) == {}


async def test_what_is_staged_stays_only_if_it_is_kept(store):
    async with drafts_in(store) as drafts:
        kept, other = await drafts.write_many([(Target(NAME), b"a"), (Target(OTHER), b"b")])
        await drafts.stage([kept, other])
        assert files_in(store) == {NAME: b"a", OTHER: b"b"}
        drafts.keep([kept])
    assert files_in(store) == {NAME: b"a"}


@sizes
async def test_a_staged_draft_can_replace_another_file(store, content):
    await put(store, NAME, b"damaged")
    async with drafts_in(store) as drafts:
        await drafts.stage([staged := await drafts.write(Target(OTHER), chunks(content))])
        assert await drafts.place({NAME: staged}) == {}
    assert files_in(store) == {NAME: content}


@sizes
async def test_wrong_bytes_never_touch_the_file_that_they_were_meant_for(store, content):
    await put(store, NAME, b"good")
    target = Target(NAME, len(content), sha256(b"good"))
    async with drafts_in(store) as drafts:
        written = [
            *await drafts.write_many([(target, content)]),
            await drafts.resume(target, lambda _: chunks(content)),
        ]
    assert [draft.sha256 for draft in written] == [sha256(content)] * 2
    assert files_in(store) == {NAME: b"good"}


async def test_a_spool_can_be_read_twice_and_leaves_nothing(store):
    async with drafts_in(store) as drafts, spooled(chunks(LARGE, b"end"), drafts.folder) as read:
        assert [b"".join([chunk async for chunk in read()]) for _ in range(2)] == [LARGE + b"end"] * 2
    assert files_in(store) == {}


async def test_one_bad_file_does_not_fail_the_others(store):
    await put(store, NAME, b"abc")
    good, wrong_size, missing = await store.read_many([(NAME, 3), (NAME, 2), (OTHER, 3)])
    assert (good, type(wrong_size), type(missing)) == (b"abc", FileError, FileMissing)


async def test_placing_replaces_and_removing_can_be_repeated(store):
    await put(store, NAME, b"old")
    await put(store, NAME, b"new")
    assert await store.read_many([(NAME, 3)]) == [b"new"]
    await store.remove([NAME, NAME, OTHER])
    with pytest.raises(FileMissing):
        await anext(store.read(NAME))


async def test_without_its_own_marker_nothing_is_written_removed_or_called_missing(store):
    await put(store, NAME, b"abc")
    stranger = store_for(store.settings, uuid4())
    for user, code in ((stranger, "store_foreign"), (store, "store_missing")):
        for attempt in (user.checksums([OTHER]), user.remove([NAME]), read(user, OTHER), put(user, OTHER, b"x")):
            with pytest.raises(GeoblobError) as caught:
                await attempt
            assert caught.value.code == code
        assert files_in(store) == {NAME: b"abc"}
        for marker in store.root.glob("geoblob-store.json"):
            marker.unlink()
