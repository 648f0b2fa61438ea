"""Building a primary's tables from a secondary's registry."""

from uuid import uuid4

from sqlalchemy import case, delete, func, insert, select, true

import primary_service.db.tables as new
import secondary_service.db.tables as old
from geoblob.host.failover import undecided
from geoblob.host.failover.switch import copy, identity_after, switching, verdicts_of
from primary_service.db.feed import Cursor
from primary_service.site import Primary
from secondary_service.db.identity import store_roster, term_of
from secondary_service.site import Secondary
from shared.db.engine import AnyRow, Connection
from shared.site import ADMIN
from shared.wire.failover import Succession
from shared.wire.status import Role

_row = old.registry.c
_LIVE = _row.deleted_at.is_(None)


async def become_primary(site: Secondary, handover: Succession | None = None, drained_to: str | None = None) -> int:
    """Returns the new epoch. A planned promotion gives the old primary's answer, and the cursor that it was for."""
    async with switching(site, Primary) as (connection, known):
        if handover:
            term = handover.term
            await store_roster(connection, handover.roster, known.primary_url)
        else:
            followed = term_of(known)
            assert followed, "a site that has never had contact is not promoted"
            term = followed.following()
        downloaded = await connection.scalar(select(old.traffic.c.downloaded_bytes))
        paired_hash = await connection.scalar(select(old.sites.c.paired_hash).where(old.sites.c.name == known.name))
        own = {"site_token": site.token, "downloaded_bytes": downloaded, "paired_hash": paired_hash}
        if not handover:
            own["rewound_at"] = func.now()
        elif handover.restored_at:
            own["restored_at"] = max(known.restored_at or handover.restored_at, handover.restored_at)
        own["controls"] = known.controls | {"paused": False}
        await connection.execute(identity_after(known, new.identity, term, **own))
        await connection.execute(copy(old.sites, new.sites, old.sites.c.name != known.name, untold=true()))
        await _carry_tokens(connection, known, site.admin_token_hash)
        await undecided.settle(connection, forced=not handover)
        count = await _carry_blobs(connection)
        await _begin_feed(connection, known, count, goes_on=drained_to is not None and drained_to == known.cursor)
    return term.epoch


async def _carry_tokens(connection: Connection, known: AnyRow, own_admin_hash: str) -> None:
    """`admin` is about to be this site's own. The former primary's gets a name that no other token can have."""
    ours, theirs = (f"{ADMIN}@{name}" for name in (known.name, known.primary_name or Role.PRIMARY))
    token = old.tokens.c
    await connection.execute(delete(old.tokens).where(token.name.in_([ours, theirs])))
    renamed = case((token.name == ADMIN, theirs), else_=token.name)
    await connection.execute(copy(old.tokens, new.tokens, token.token_hash != own_admin_hash, name=renamed))


async def _carry_blobs(connection: Connection) -> int:
    """A live blob that never arrived gets a state too: verification finds it missing, and has it repaired."""
    position = func.row_number().over(order_by=_row.position)
    not_pruned = {name: case((~_LIVE, _row[name])) for name in ("trashed_at", "purged_at")}
    added = await connection.execute(copy(old.registry, new.blobs, position=position, **not_pruned))
    await connection.execute(copy(old.registry, new.states, _LIVE | _row.has_copy, **verdicts_of(old.registry)))
    return added.rowcount


async def _begin_feed(connection: Connection, known: AnyRow, count: int, *, goes_on: bool) -> None:
    """Sites that had read the old feed to its very end go on from there. All others list the new one anew."""
    if goes_on and count <= known.position:
        end = Cursor.parse(known.cursor)
        marks = {end.position - 1: uuid4(), end.position: end.mark}
    else:
        marks = {max(count, known.position) + 1: uuid4()}
    for position, mark in marks.items():
        if position > 0:
            await connection.execute(insert(new.feed_marks).values(position=position, mark=mark))
