"""The registered secondaries."""

from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import Update, delete, func, select, type_coerce, update
from sqlalchemy.dialects.postgresql import JSONB, insert

from primary_service.db.tokens import rotation
from shared.db.engine import AnyRow, Connection, Database, as_dicts
from shared.db.tables import identity, sites, types
from shared.wire.admin import ControlsChange, RegisteredSite, SiteRequest
from shared.wire.errors import GeoblobError
from shared.wire.replication import Heartbeat, Member
from shared.wire.status import SILENCE_LIMIT, SecondaryStatus

_ALL = select(sites).order_by(sites.c.name)
_HEARD = update(sites).values(last_contact_at=func.now(), unnotified=False, rival=False)
# A promotion keeps a place for the former primary, which an operator may register anew instead.
_KEPT_PLACE = sites.c.site_id.is_not(None) & sites.c.last_contact_at.is_(None)


async def add(connection: Connection, request: SiteRequest, token_hash: str) -> RegisteredSite:
    values = {"token_hash": token_hash, "controls": {"paused": request.paused}}
    statement = insert(sites).values(name=request.name, **values)
    statement = statement.on_conflict_do_update(index_elements=["name"], set_=values, where=_KEPT_PLACE)
    if not (added := (await connection.execute(statement.returning(sites))).first()):
        detail = f"There is already a site {request.name}; remove it first, or choose another name."
        raise GeoblobError("site_exists", detail)
    return _registered(added)


async def put(db: Database, name: str, token_hash: str) -> None:
    """Register the site that --pair names. Only a changed token counts, so one that was rotated away stays out."""
    hashes = {"token_hash": token_hash, "paired_hash": token_hash}
    changed = sites.c.paired_hash.is_distinct_from(token_hash)
    statement = insert(sites).values(name=name, **hashes)
    await db.execute(statement.on_conflict_do_update(index_elements=["name"], set_=hashes, where=changed))


async def listed(db: Database) -> list[RegisteredSite]:
    return [_registered(row) for row in await db.fetch(_ALL)]


async def members(db: Database) -> list[Member]:
    return [Member(**row) for row in as_dicts(await db.fetch(_ALL))]


async def control(connection: Connection, name: str, change: ControlsChange) -> RegisteredSite:
    given = type_coerce(change.model_dump(exclude_unset=True), JSONB)
    return await _change(connection, name, update(sites).values(controls=sites.c.controls.concat(given)))


async def prune(connection: Connection, name: str) -> RegisteredSite:
    all_types = select(func.jsonb_agg(types.table_valued())).scalar_subquery()
    order = func.jsonb_build_object("requested_at", func.now(), "controls", sites.c.controls, "types", all_types)
    return await _change(connection, name, update(sites).values(prune=order))


async def rotate(connection: Connection, name: str, token_hash: str, overlap: float) -> RegisteredSite:
    return await _change(connection, name, update(sites).values(rotation(sites, token_hash, overlap)))


async def remove(connection: Connection, name: str) -> None:
    if not (await connection.execute(delete(sites).where(sites.c.name == name))).rowcount:
        raise _unknown(name)


async def give_up_kept_place(db: Database, site_id: UUID, registered_as: str) -> None:
    await db.execute(delete(sites).where(_KEPT_PLACE, sites.c.site_id == site_id, sites.c.name != registered_as))


async def record_heartbeat(db: Database, name: str, heartbeat: Heartbeat) -> None:
    statement = _HEARD.where(sites.c.name == name)
    receipt = heartbeat.receipt and heartbeat.receipt.model_dump(mode="json")
    await db.execute(statement, last_status=heartbeat.status.model_dump_json(), url=heartbeat.url, receipt=receipt)


async def would_drop_attributes(connection: Connection, name: str) -> bool:
    """Whether blobs may have attributes, and this site runs 0.1.0. That version sends no receipt."""
    in_use = select(identity.c.attributes_since).scalar_subquery().is_not(None)
    return bool(await connection.scalar(select(in_use & sites.c.receipt.is_(None)).where(sites.c.name == name)))


async def positions(db: Database) -> list[int]:
    """How far each has read the feed, by its last report."""
    reports = [row.last_status for row in await db.fetch(_ALL)]
    return [SecondaryStatus.model_validate_json(report).position if report else 0 for report in reports]


async def silent(db: Database) -> Sequence[AnyRow]:
    """The sites with an address that have gone silent, or have not been told of this site's promotion."""
    unheard = func.coalesce(sites.c.last_contact_at < func.now() - SILENCE_LIMIT, True)
    return await db.fetch(_ALL.where(sites.c.url.is_not(None), sites.c.unnotified | unheard))


async def record_notified(db: Database, name: str, *, rival: bool) -> None:
    await db.execute(update(sites).where(sites.c.name == name).values(unnotified=False, rival=rival))


async def _change(connection: Connection, name: str, statement: Update) -> RegisteredSite:
    if not (changed := (await connection.execute(statement.where(sites.c.name == name).returning(sites))).first()):
        raise _unknown(name)
    return _registered(changed)


def _registered(row: AnyRow) -> RegisteredSite:
    return RegisteredSite(**row._mapping, **row.controls)


def _unknown(name: str) -> GeoblobError:
    return GeoblobError("not_found", f"There is no site {name[:80]!r}; see `geoblob sites`.")
