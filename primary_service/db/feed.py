"""The feed: every blob, deleted ones included, in the order in which its last change committed.

Writers leave `position` empty, and a sequencer numbers committed rows under one lock. Numbers drawn by the writers
themselves would not do: a follower could pass the number of a slow writer before that one commits.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Self
from uuid import UUID

from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Integer,
    Text,
    Uuid,
    all_,
    bindparam,
    case,
    func,
    insert,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSON, aggregate_order_by

from shared.db import locks, role
from shared.db.blob_rows import LIVE
from shared.db.columns import to_hex
from shared.db.engine import AnyRow, Connection, Database
from shared.db.notices import notice
from shared.db.tables import blobs, feed_passes, identity, sites, types, waits
from shared.db.types import EXISTS
from shared.wire.errors import GeoblobError
from shared.wire.replication import Change
from shared.wire.status import Role

GREW = "geoblob_feed"
_PASS_SIZE = 10_000
_LOOK_BACK = 50_000
_MOST_AWAITED = 10_000  # the newest blobs first, so that hopeless waits do not crowd out a fresh one
_MOST_INSPECTED = 200
_NO_NONCE = UUID(int=0)

HEAD = select(func.coalesce(func.max(feed_passes.c.position), 0)).scalar_subquery()
READ_HEAD = select(HEAD)

_unnumbered = select(blobs.c.id, blobs.c.changed_at).where(blobs.c.position.is_(None)).order_by(blobs.c.changed_at)
_ANY_UNNUMBERED = select(_unnumbered.limit(1).subquery().c.id)
_HEAD_AND_OLDEST = select(
    HEAD, func.now(), _unnumbered.with_only_columns(blobs.c.changed_at).limit(1).scalar_subquery(), role.ROLE
)
# A locked row is being changed again, and its writer asks for another pass.
_picked = _unnumbered.where(role.ROLE == Role.PRIMARY).limit(_PASS_SIZE).with_for_update(skip_locked=True).cte("picked")
_ranked = select(_picked.c.id, func.row_number().over(order_by=_picked.c.changed_at).label("rank")).subquery()
_NUMBER = update(blobs).where(blobs.c.id == _ranked.c.id).values(position=HEAD + _ranked.c.rank)
_RECORD_PASS = insert(feed_passes).values(position=HEAD + bindparam("numbered", type_=Integer)).returning(notice(GREW))


def _covering_nonce(position: ColumnElement[int]) -> ColumnElement[UUID]:
    covering = select(feed_passes.c.nonce).where(feed_passes.c.position >= position).order_by(feed_passes.c.position)
    return covering.limit(1).scalar_subquery()


_AFTER, _LIMIT = bindparam("after", type_=BigInteger), bindparam("limit", type_=Integer)
_NONCE_OF_CURSOR = select(_covering_nonce(_AFTER))

# PostgreSQL writes the items' JSON, several times faster than Python would.
_fields = [to_hex(blobs.c.checksum).label(name) if name == "sha256" else blobs.c[name] for name in Change.model_fields]
_LATEST = bindparam("latest", type_=Boolean)
# Only new blobs count as the latest: a bulk delete or restore would crowd them out.
_is_new = (blobs.c.revision == 1) | ~_LATEST
_recent = func.greatest(_AFTER, HEAD - _LOOK_BACK)
_newest_first = select(blobs.c.position).where(blobs.c.position > _recent, _is_new).order_by(blobs.c.position.desc())
_before_the_latest = _newest_first.offset(_LIMIT).limit(1).correlate(None).scalar_subquery()
_start = case((_LATEST, func.coalesce(_before_the_latest, _recent)), else_=_AFTER)
_after_start = select(*_fields).where(blobs.c.position > _start, _is_new)
# Rows that earlier primaries numbered may share a position, and a page must not end between them.
_changes = _after_start.order_by(blobs.c.position).fetch(_LIMIT, with_ties=True).subquery("change")
_items = func.array_to_json(func.array_agg(aggregate_order_by(_changes.table_valued(), _changes.c.position)))
_page = select(
    func.coalesce(_items.cast(Text), "[]").label("items_json"),
    case(((func.count() >= _LIMIT) & ~_LATEST, func.max(_changes.c.position)), else_=HEAD).label("position"),
).subquery()
_READER = bindparam("reader", type_=Text)
_unconfirmed = select(waits.c.blob_id).where(waits.c.expires_at > func.now(), all_(waits.c.confirmed_by) != _READER)
# A changed blob is named only with its change, or a site would confirm what it had verified before.
_has_been_sent = select((blobs.c.revision == 1) | (blobs.c.position <= _page.c.position)).where(
    blobs.c.id == waits.c.blob_id
)
_awaited = _unconfirmed.where(_has_been_sent.correlate_except(blobs).scalar_subquery())
# A row that is being changed is out of the feed, and its predecessor's tombstone may be in it.
_waiting = _unnumbered.add_columns(blobs.c.type, blobs.c.key, blobs.c.revision).limit(_MOST_INSPECTED).subquery().c
_tombstone = select(blobs.c.id).where(blobs.c.type == _waiting.type, blobs.c.key == _waiting.key, ~LIVE).limit(1)
_has_a_past = (_waiting.revision > 1) | _tombstone.correlate_except(blobs).scalar_subquery().is_not(None)
_is_in_flux = select(func.coalesce(func.bool_or(_has_a_past), False) | (func.count() == _MOST_INSPECTED))
_PAGE = select(
    ((_page.c.position < HEAD) | _is_in_flux.scalar_subquery()).label("is_torn"),
    _page,
    _covering_nonce(_page.c.position).label("nonce"),
    _covering_nonce(_AFTER).label("nonce_of_cursor"),
    select(func.json_agg(types.table_valued(), type_=JSON)).where(EXISTS).scalar_subquery().label("all_types"),
    select(identity.c.attributes_since).scalar_subquery().label("attributes_since"),
    select(sites.c.controls).where(sites.c.name == _READER).scalar_subquery().label("controls"),
    select(sites.c.prune).where(sites.c.name == _READER).scalar_subquery().label("prune"),
    func.array(
        _awaited.order_by(waits.c.blob_id.desc()).limit(_MOST_AWAITED).scalar_subquery(), type_=ARRAY(Uuid)
    ).label("awaited"),
    HEAD.label("head"),
    func.now().label("now"),
    role.ROLE.label("role"),
)


class Cursor(NamedTuple):
    """A place in the feed, with the nonce of the pass that gave it out. A primary restored from before lacks that."""

    cluster_id: UUID
    position: int = 0
    nonce: UUID = _NO_NONCE

    def __str__(self) -> str:
        return f"{self.cluster_id.hex}.{self.position}.{self.nonce.hex}"

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            cluster_id, position, nonce = text.split(".")
            if 0 <= int(position) < 2**63:
                return cls(UUID(cluster_id), int(position), UUID(nonce))
        except ValueError:
            pass
        raise GeoblobError("invalid_cursor", "The cursor is not a `next_cursor` of the feed.")


async def sequence(db: Database) -> bool:
    """Number every change that had committed when this was called. True if there was one."""
    if not await db.fetch(_ANY_UNNUMBERED):
        return False
    numbered = _PASS_SIZE
    while numbered == _PASS_SIZE:
        async with db.transaction() as connection:
            await locks.take(connection, locks.Lock.FEED)
            if numbered := (await connection.execute(_NUMBER)).rowcount:
                await connection.execute(_RECORD_PASS, {"numbered": numbered})
    return True


async def head_covering_all(db: Database, sequence: Callable[[], Awaitable[None]]) -> int:
    """A position from which a page that is not torn has every change so far. `sequence` skips rows that are locked."""
    head, started, oldest, its_role = (await db.fetch(_HEAD_AND_OLDEST))[0]
    pause = 0.0
    while oldest and oldest <= started:
        role.require(Role.PRIMARY, its_role)
        await asyncio.sleep(pause)
        await sequence()
        (head, _, oldest, its_role), pause = (await db.fetch(_HEAD_AND_OLDEST))[0], min(2 * pause + 0.002, 0.1)
    return int(head) + bool(oldest)  # a row that has been changed again is in the next pass


async def advance(connection: Connection) -> None:
    """Give a position to a change that is no blob's, so that followers wake for it and report having seen it.

    The caller holds the feed's lock.
    """
    await connection.execute(_RECORD_PASS, {"numbered": 1})


async def wake_polls(connection: Connection) -> None:
    await connection.execute(select(notice(GREW)))


async def is_read_to_the_end(connection: Connection, cursor: Cursor) -> bool:
    _require_nonce(cursor, await connection.scalar(_NONCE_OF_CURSOR, {"after": cursor.position}))
    return cursor == await end(connection, cursor.cluster_id)


async def end(connection: Connection, cluster_id: UUID) -> Cursor | None:
    """The cursor of whoever has read it all; None while a change waits for its position."""
    if await connection.scalar(_ANY_UNNUMBERED):
        return None
    last = (await connection.execute(select(feed_passes).order_by(feed_passes.c.position.desc()).limit(1))).first()
    return Cursor(cluster_id, last.position, last.nonce) if last else Cursor(cluster_id)


async def check_history(db: Database, cursor: Cursor) -> None:
    [(nonce,)] = await db.fetch(_NONCE_OF_CURSOR, after=cursor.position)
    _require_nonce(cursor, nonce)


async def read_page(db: Database, reader: str, after: Cursor, limit: int, latest: bool) -> AnyRow:
    """Read a page in one statement, so that the changes, the types and the end of the feed are of one moment."""
    [page] = await db.fetch(_PAGE, reader=reader, after=after.position, limit=limit, latest=latest)
    role.require(Role.PRIMARY, page.role)
    _require_nonce(after, page.nonce_of_cursor)
    return page


def _require_nonce(cursor: Cursor, ours: UUID | None) -> None:
    if cursor.nonce != (ours if cursor.position else _NO_NONCE):
        raise GeoblobError("unknown_history", "The cursor is from a history that this primary does not have.")
