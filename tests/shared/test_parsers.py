"""Properties of the parsers that we wrote."""

import asyncio
import hashlib
import tarfile
from contextlib import suppress
from types import SimpleNamespace
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from primary_service.blobs.tar import BrokenArchive, read_members
from primary_service.db.feed import Cursor
from shared.db.cursors import decode_cursor, encode_cursor
from shared.web.conditions import wanted_range
from shared.wire.digests import format_digest, parse_digests
from shared.wire.errors import GeoblobError
from shared.wire.frames import Answer, Frame, decode_frames, decode_offers, encode_frames, packed
from shared.wire.keys import check_key
from shared.wire.tar_headers import decode_header
from tests.support.sites import archive_of

frames = st.lists(
    st.builds(Frame, st.uuids(), st.sampled_from(sorted({*Answer} - {Answer.PACKED})), st.binary(max_size=50)),
    max_size=5,
)
chunk_sizes = st.integers(1, 700)
keys = st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="/."), min_size=1, max_size=150)
positions = st.integers(0, 30)


def run(coroutine):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(coroutine)


async def in_chunks(data, size):
    for start in range(0, len(data), size):
        yield data[start : start + size]
        yield b""


async def all_frames(data, size=7):
    return [frame async for frame in decode_frames(in_chunks(data, size))]


async def all_members(data, size=512):
    members = read_members(in_chunks(data, size))
    return {member.name: member.content async for member in members}


@given(frames, chunk_sizes)
def test_frames_survive_any_chunking(frames, size):
    assert run(all_frames(encode_frames(frames), size)) == frames


@given(frames, chunk_sizes, st.data())
def test_packed_frames_come_out_as_they_went_in_and_not_after_damage(frames, size, data):
    frames = [*frames, Frame(UUID(int=1), Answer.CONTENT, b"a line of a log\n" * 500)]
    body = run(packed(encode_frames(frames)))
    assert (len(body) < len(encode_frames(frames)) / 2, run(all_frames(body, size))) == (True, frames)
    (damaged := bytearray(body))[data.draw(st.integers(21, len(body) - 1))] ^= 0x55
    with suppress(ValueError):  # a few bits of zstd's are never used
        assert run(all_frames(bytes(damaged))) == frames


@given(frames.filter(len), st.data())
def test_a_frame_that_is_cut_off_is_an_error(frames, data):
    cut = data.draw(st.integers(1, len(encode_frames(frames[-1:])) - 1))
    with pytest.raises(EOFError):
        run(all_frames(encode_frames(frames)[:-cut]))


@given(st.binary(min_size=1, max_size=100))
def test_noise_is_frames_or_a_known_error_and_never_offers(noise):
    with suppress(ValueError, EOFError):
        assert encode_frames(run(all_frames(noise))) == noise
    with pytest.raises((ValueError, EOFError)):
        run(first_offer(noise))


async def first_offer(data):
    return await anext(decode_offers(in_chunks(data, 9)))


@given(st.dictionaries(keys, st.binary(max_size=600), max_size=3), chunk_sizes)
def test_tar_members_survive_any_chunking(files, size):
    assert run(all_members(archive_of(files), size)) == files


@given(st.integers(0, 2559), st.integers(1, 255))
def test_a_changed_byte_in_a_tar_is_an_error_or_changes_no_structure(position, change):
    archive = bytearray(archive_of({"é": b"abc", "b": b""}))
    archive[position] ^= change
    with suppress(BrokenArchive):
        assert sorted(map(len, run(all_members(bytes(archive))).values())) == [0, 3]


@given(keys, st.uuids())
def test_listing_cursors_round_trip(key, id):
    assert decode_cursor(encode_cursor(SimpleNamespace(key=key, id=id), ["key", "id"]), ["key", "id"]) == (key, id)


@given(st.builds(Cursor, st.uuids(), st.integers(0, 2**63 - 1), st.uuids()))
def test_feed_cursors_round_trip(cursor):
    assert Cursor.parse(str(cursor)) == cursor


@given(st.text() | st.from_regex(r"[A-Za-z0-9_-]{0,40}", fullmatch=True) | st.from_regex(r"\w*\.-?\d*\.\w*"))
def test_noise_is_no_cursor(noise):
    for parse in (Cursor.parse, lambda text: check_key(*decode_cursor(text, ["key"]))):
        with pytest.raises(GeoblobError) as caught:
            parse(noise)
        assert caught.value.code == "invalid_cursor"


@given(st.none() | positions, st.none() | positions, st.integers(1, 20))
def test_a_range_selects_what_rfc_9110_says(first, last, size):
    content = list(range(size))
    header = {"range": f"bytes={'' if first is None else first}-{'' if last is None else last}"}
    if first is None:
        expected = None if last is None else content[size - min(last, size) :]
    else:
        expected = None if last is not None and last < first else content[first : None if last is None else last + 1]
    try:
        part = wanted_range(header, "", size)
    except GeoblobError as error:
        assert (error.status, expected) == (416, [])
    else:
        assert (part and content[slice(*part)]) == expected != []


@given(st.text() | st.text("0123456789-, ٣").map("bytes={}".format), st.integers(0, 20))
def test_any_range_header_stays_inside_the_blob(header, size):
    with suppress(GeoblobError):
        start, stop = wanted_range({"range": header}, "", size) or (0, size)
        assert 0 <= start <= stop <= size


@given(st.binary(), st.sampled_from(["{}", "md5=:AAAA:, {}", "{};note=1", " {} "]))
def test_digests_round_trip(content, form):
    sha256 = hashlib.sha256(content).hexdigest()
    assert parse_digests(form.format(format_digest(sha256))) == {"sha256": sha256}


@given(st.text() | st.text("aK=:+/,;ſ ", min_size=40, max_size=46).map("sha-256=:{}:".format))  # noqa: RUF001
def test_any_digest_header_is_a_digest_or_a_422(header):
    try:
        assert [len(digest) for digest in parse_digests(header).values()] == [64]
    except GeoblobError as error:
        assert error.code == "invalid_digest"


@pytest.mark.parametrize("letter", ["\u017f", "\u212a"])
def test_letters_that_only_fold_to_ascii_are_no_base64(letter):
    with pytest.raises(GeoblobError):
        parse_digests(f"sha-256=:{letter * 43}=:")


@given(st.integers(0, 2**60), st.integers(-(2**40), 2**40), st.sampled_from(["plain", "é" * 50]), st.integers(0, 511))
def test_a_header_decodes_as_tarfile_wrote_it_and_not_after_damage(size, mtime, name, damaged):
    info = tarfile.TarInfo(name)
    info.size, info.mtime = size, mtime
    block = bytearray(info.tobuf(tarfile.GNU_FORMAT, "utf-8"))
    assert decode_header(bytes(block)) == (name, tarfile.REGTYPE, size, mtime, "")
    if not 148 <= damaged < 156:  # the checksum's own field has slack
        block[damaged] ^= 1
        with pytest.raises(ValueError):
            decode_header(bytes(block))
