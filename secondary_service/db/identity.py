"""The secondary's own row: whom it follows, and how far it has got."""

from typing import Any

from sqlalchemy import Boolean, bindparam, case, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from secondary_service.db.tables import identity, sites, tokens
from shared.db.engine import AnyRow, Connection, Database
from shared.wire.failover import Standing
from shared.wire.replication import HeartbeatReply, Member, Roster, Term, TokenHash
from shared.wire.status import Role

_site = identity.c
_NO_SCOUT = {"scout_cursor": None, "scout_position": 0}
_READ = select(identity)
_LOCK = select(identity, func.now().label("now")).with_for_update()
_caught_up = ~_site.relisting & bindparam("at_end", type_=Boolean)
_RECORD_CONTACT = update(identity).values(
    last_contact_at=func.now(),
    caught_up_at=case((_caught_up, func.now()), else_=_site.caught_up_at),
    rewound_at=case((_site.relisting, func.now()), else_=_site.rewound_at),  # any page may bring an older blob back
)
_ALL_OF = {table: select(table) for table in (tokens, sites)}


async def establish(db: Database, primary_url: str | None) -> AnyRow | None:
    if primary_url:
        first_start = insert(identity).values(name=Role.SECONDARY, first_role=Role.SECONDARY, primary_url=primary_url)
        moved = {"primary_url": primary_url}
        await db.execute(
            first_start.on_conflict_do_update(index_elements=["singleton"], set_=moved, where=_site.reassignments == 0)
        )
    return next(iter(await db.fetch(_READ)), None)


async def read(db: Database) -> AnyRow:
    return (await db.fetch(_READ))[0]


def term_of(site: AnyRow) -> Term | None:
    return Term.model_validate(site, from_attributes=True) if site.cluster_id else None


def has_read(site: AnyRow, position: int) -> bool:
    """Whether the registry has every change of the primary's up to this position."""
    return bool(site.cursor) and not site.relisting and site.position >= position


async def lock(connection: Connection, term: Term | None = None) -> AnyRow:
    """Whoever applies the primary's word takes this lock first."""
    site = (await connection.execute(_LOCK)).one()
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
    for table, model, given in ((tokens, TokenHash, roster.tokens), (sites, Member, members)):
        known = {row.name: model(**row._mapping) for row in await connection.execute(_ALL_OF[table])}
        if known != {each.name: each for each in given}:
            await connection.execute(delete(table))
            await connection.execute(insert(table), [each.model_dump() for each in given])


async def follow(connection: Connection, primary_url: str, token: str | None, primary: Standing) -> None:
    """An operator's word, so it also sets the term of a rival aside."""
    moved = {"primary_url": primary_url, "reassignments": _site.reassignments + 1}
    moved |= {"primary_name": primary.primary_name, **primary.term.model_dump()}
    await connection.execute(update(identity).values(moved | ({"site_token": token} if token else {})))


async def start_relisting(db: Database, refused_cursor: str | None) -> bool:
    """False if another loop or process has already moved on from that cursor."""
    anew = {"cursor": None, "position": 0, "listing": _site.listing + 1, "relisting": True} | _NO_SCOUT
    refused = (_site.cursor == refused_cursor) | (_site.scout_cursor == (refused_cursor or ""))
    return bool(await db.execute(update(identity).where(refused).values(anew)))


async def record_scout(connection: Connection, cursor: str, position: int) -> None:
    await connection.execute(update(identity).values(scout_cursor=cursor, scout_position=position))


async def dismiss_scout(db: Database, cursor: str) -> None:
    await db.execute(update(identity).where(_site.scout_cursor == cursor).values(_NO_SCOUT))


async def end_relisting(db: Database, listing: int) -> None:
    await db.execute(update(identity).where(_site.listing == listing).values(relisting=False, rewound_at=func.now()))
