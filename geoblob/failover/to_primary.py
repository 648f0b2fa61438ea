"""The one transaction in which a secondary becomes the primary. After a handover it changes no blob's row."""

from typing import Any
from uuid import UUID, uuid4

from sqlalchemy import Select, delete, func, insert, select, text, update

from geoblob.failover import undecided
from geoblob.failover.reassign import reassign
from primary_service.db.blobs import announce
from primary_service.db.feed import Cursor
from secondary_service.db.identity import lock, store_roster, term_of
from secondary_service.site import Secondary
from shared.db import events, locks
from shared.db.engine import AnyRow, Connection
from shared.db.requests import Redo
from shared.db.tables import blobs, feed_passes, requests, sites, tokens
from shared.site import ADMIN
from shared.wire.events import Kind
from shared.wire.failover import Succession
from shared.wire.status import Role
from shared.work.moves import lock_rows

_AS_A_SECONDARY = ("primary_url", "primary_name", "cursor", "position", "primary_position", "relisting", "pruned_at")
_FORGOTTEN = dict.fromkeys(
    (
        *_AS_A_SECONDARY,
        "lookahead_cursor",
        "lookahead_position",
        "last_contact_at",
        "written_position",
        "torn_position",
        "read_without_attributes",
    ),
    text("DEFAULT"),
)
_UNHEARD = {
    "unnotified": True,
    "rival": False,
    "prune": None,
    "last_contact_at": None,
    "last_status": None,
    "receipt": None,
}


async def become_primary(
    site: Secondary, by: str, handover: Succession | None = None, drained_to: str | None = None
) -> int:
    """Take over, and return the new epoch. A planned promotion gives the handover, and the cursor that it was for."""
    async with site.db.transaction() as connection:
        await locks.take(connection, locks.Lock.FEED)
        await locks.take(connection, locks.Lock.ROLE)
        known = await lock(connection)
        own: dict[str, Any] = {"site_token": site.token, "controls": known.controls | {"paused": False}, "fence": None}
        if handover:
            term = handover.term
            own["restored_at"] = max(filter(None, [known.restored_at, handover.restored_at]), default=None)
            await store_roster(connection, handover.roster, known.primary_url)
        else:
            followed = term_of(known)
            assert followed, "a site that has never had contact is not promoted"
            term, own["rewound_at"] = followed.following(), func.now()

        own_entry = delete(sites).where(sites.c.name == known.name).returning(sites.c.paired_hash)
        own["paired_hash"] = await connection.scalar(own_entry)
        await connection.execute(update(sites).values(_UNHEARD))
        await connection.execute(delete(requests).where(requests.c.action.not_in([Redo.REVERIFY, Redo.DISTRUST])))
        await _rename_admin_token(connection, known, site.admin_token_hash)
        await undecided.settle(connection, forced=not handover)
        await _begin_feed(connection, known, is_drained=drained_to is not None and drained_to == known.cursor)
        await reassign(connection, site, role=Role.PRIMARY, **term.model_dump(), **_FORGOTTEN, **own)
        await events.record(connection, Kind.SITE_PROMOTED, by, epoch=term.epoch, forced=not handover)
    return term.epoch


async def _rename_admin_token(connection: Connection, known: AnyRow, own_hash: str) -> None:
    """Give the former primary's admin token a name that no other can have. `admin` is about to be this site's own."""
    ours, theirs = (f"{ADMIN}@{name}" for name in (known.name, known.primary_name or Role.PRIMARY))
    await connection.execute(
        delete(tokens).where(tokens.c.name.in_([ours, theirs]) | (tokens.c.token_hash == own_hash))
    )
    await connection.execute(update(tokens).where(tokens.c.name == ADMIN).values(name=theirs))


def _beyond(position: int) -> Select[UUID]:
    return select(blobs.c.id).where(blobs.c.position > position)


async def _begin_feed(connection: Connection, known: AnyRow, *, is_drained: bool) -> None:
    """Start this primary's feed. Sites that had read the old feed to its end go on from there, and others relist."""
    if is_drained:
        # Positions beyond the end are from a history that a restore or a forced promotion has ended.
        await lock_rows(connection, ids := (await connection.scalars(_beyond(known.position))).all())
        await announce(connection, ids)
        end = Cursor.parse(known.cursor)
        nonces = {end.position - 1: uuid4(), end.position: end.nonce}
    else:
        last = await connection.scalar(_beyond(known.position).with_only_columns(func.max(blobs.c.position)))
        nonces = {(last or known.position) + 1: uuid4()}
    await connection.execute(delete(feed_passes))
    for position, nonce in nonces.items():
        if position > 0:
            await connection.execute(insert(feed_passes).values(position=position, nonce=nonce))
