"""The secondary's own row: whom it follows, and how far it has got."""

from typing import Any

from sqlalchemy import Boolean, bindparam, case, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from shared.db import role
from shared.db.engine import AnyRow, Connection, Database
from shared.db.tables import identity, sites, tokens, webhooks
from shared.wire.replication import FeedPage, HeartbeatReply, Member, Roster, Term, TokenHash
from shared.wire.status import Role
from shared.wire.webhooks import WebhookRecord

_site = identity.c
_NO_LOOKAHEAD = {"lookahead_cursor": None, "lookahead_position": 0}
_READ = select(identity)
_LOCK = select(identity, func.now().label("now")).with_for_update()
_caught_up = ~_site.relisting & bindparam("at_end", type_=Boolean)
_RECORD_CONTACT = update(identity).values(
    last_contact_at=func.now(),
    caught_up_at=case((_caught_up, func.now()), else_=_site.caught_up_at),
    rewound_at=case((_site.relisting, func.now()), else_=_site.rewound_at),  # any page may bring an older blob back
)
_ALL_OF = {table: select(table) for table in (tokens, sites, webhooks)}


async def establish(db: Database, primary_url: str | None) -> AnyRow | None:
    if primary_url:
        moved = {"primary_url": primary_url}
        first_start = insert(identity).values(
            role=Role.SECONDARY, first_role=Role.SECONDARY, name=Role.SECONDARY, **moved
        )
        await db.execute(
            first_start.on_conflict_do_update(index_elements=["singleton"], set_=moved, where=_site.reassignments == 0)
        )
    return await read(db) if await db.fetch(_READ) else None


async def read(db: Database) -> AnyRow:
    [site] = await db.fetch(_READ)
    role.require(Role.SECONDARY, site.role)
    return site


def term_of(site: AnyRow) -> Term | None:
    return Term.model_validate(site, from_attributes=True) if site.cluster_id else None


def has_read(site: AnyRow, position: int) -> bool:
    """Whether the registry has every change of the primary's up to this position."""
    return bool(site.cursor) and not site.relisting and site.position >= position


async def lock(connection: Connection, term: Term | None = None) -> AnyRow:
    """Lock the row, and return it. Whoever applies the primary's word does so first."""
    site = (await connection.execute(_LOCK)).one()
    role.require(Role.SECONDARY, site.role)
    if term and (followed := term_of(site)):
        followed.admit(term)
    return site


async def record_contact(connection: Connection, term: Term, head: int, position: int, **more: Any) -> None:
    contact = {"position": position, "primary_position": head, "at_end": position >= head}
    await connection.execute(_RECORD_CONTACT, term.model_dump() | contact | more)


async def apply_heartbeat(db: Database, reply: HeartbeatReply) -> None:
    async with db.transaction() as connection:
        site = await lock(connection, reply.term)
        names = {"name": reply.name, "primary_name": reply.roster.primary.name}
        await record_contact(connection, reply.term, reply.head, site.position, **names)
        await store_roster(connection, reply.roster, site.primary_url)


async def store_roster(connection: Connection, roster: Roster, primary_url: str) -> None:
    members = [*roster.secondaries, roster.primary.model_copy(update={"url": primary_url})]
    lists = (tokens, TokenHash, roster.tokens), (sites, Member, members), (webhooks, WebhookRecord, roster.webhooks)
    for table, model, given in lists:
        known = {row.name: model(**row._mapping) for row in await connection.execute(_ALL_OF[table])}
        if known != {each.name: each for each in given}:
            await connection.execute(delete(table))
            if given:
                await connection.execute(insert(table), [each.model_dump() for each in given])


async def start_relisting(db: Database, refused_cursor: str | None) -> bool:
    """Go back to the start of the feed. False if another loop or process has already moved on from that cursor."""
    anew = {"cursor": None, "position": 0, "listing": _site.listing + 1, "relisting": True} | _NO_LOOKAHEAD
    anew |= {"written_position": 0, "torn_position": None, "read_without_attributes": 0}
    refused = (_site.cursor == refused_cursor) | (_site.lookahead_cursor == (refused_cursor or ""))
    return bool(await db.execute(update(identity).where(refused).values(anew)))


def lacks_attributes(site: AnyRow) -> bool:
    """Whether the site, while it ran 0.1.0, has read a part of the feed in which blobs may have attributes."""
    return site.attributes_since is not None and site.attributes_since < site.read_without_attributes


def is_torn(site: AnyRow, since: AnyRow | None = None) -> bool:
    """Whether a key that has a blob may lack one here, or may have at some time since that earlier reading."""
    return site.torn_position is not None and site.torn_position >= (since or site).position


def shows(site: AnyRow, position: int) -> bool:
    """Whether every key here is as it was at this position, or newer."""
    return has_read(site, position) and not is_torn(site)


async def record_wholeness(connection: Connection, page: FeedPage, site: AnyRow) -> None:
    if page.is_torn and page.position > site.position:
        await connection.execute(update(identity).values(torn_position=page.position))
    elif not page.is_torn and 0 < site.written_position <= page.position:
        await connection.execute(update(identity).values(written_position=0))


async def record_write(db: Database, position: int) -> None:
    """Note how far the site must have read before it shows a write that it has forwarded."""
    await db.execute(update(identity).where(_site.written_position < position).values(written_position=position))


async def record_lookahead(connection: Connection, cursor: str, position: int) -> None:
    await connection.execute(update(identity).values(lookahead_cursor=cursor, lookahead_position=position))


async def dismiss_lookahead(db: Database, cursor: str) -> None:
    await db.execute(update(identity).where(_site.lookahead_cursor == cursor).values(_NO_LOOKAHEAD))


async def end_relisting(db: Database, listing: int) -> None:
    await db.execute(update(identity).where(_site.listing == listing).values(relisting=False, rewound_at=func.now()))
