"""The rows of multipart uploads. Dropping a part's row queues its file for removal."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import ColumnElement, delete, func, insert, select, update

from shared.db.columns import among
from shared.db.engine import AnyRow, Connection, Database
from shared.db.key_walk import KeyRange, in_range
from shared.db.tables import purges, upload_parts, uploads

_upload, _part = uploads.c, upload_parts.c
_EXPIRED_AT_ONCE = 20


class Part(NamedTuple):
    number: int
    size: int
    digests: Mapping[str, str]
    file_name: str | None = None
    source_id: UUID | None = None
    source_start: int | None = None
    created_at: datetime | None = None


async def add(connection: Connection, **values: Any) -> None:
    await connection.execute(insert(uploads).values(values))


async def find(db: Database, id: UUID, type: str, key: str) -> AnyRow | None:
    rows = await db.fetch(select(uploads).where(_upload.id == id, _upload.type == type, _upload.key == key))
    return rows[0] if rows else None


async def listed(db: Database, type: str, keys: KeyRange, after_id: UUID | None, most: int) -> Sequence[AnyRow]:
    """Those in the range, in order of key and age. With `after_id`, also the later ones of the key that it follows."""
    parameters = keys.parameters()
    query = select(uploads).where(_upload.type == type, in_range(_upload.key))
    if after_id and not keys.group_of(keys.after):
        parameters["start"] = max(keys.prefix, keys.after)
        query = query.where((_upload.key > keys.after) | (_upload.id > after_id))
    return await db.fetch(query.order_by(_upload.key, _upload.id).limit(most), **parameters)


async def parts_of(db: Database, id: UUID, after: int = 0, most: int | None = None) -> list[Part]:
    query = select(*(_part[name] for name in Part._fields)).where(_part.upload_id == id, _part.number > after)
    return [Part(*row) for row in await db.fetch(query.order_by(_part.number).limit(most))]


async def put_part(connection: Connection, id: UUID, part: Part) -> bool:
    """Record a part, in place of any with its number. False if the upload is gone."""
    if not (await connection.execute(update(uploads).where(_upload.id == id).values(active_at=func.now()))).rowcount:
        return False
    await _drop_parts(connection, _part.upload_id == id, _part.number == part.number)
    await connection.execute(insert(upload_parts).values({**part._asdict(), "upload_id": id, "created_at": func.now()}))
    return True


async def drop(connection: Connection, id: UUID) -> bool:
    """False if it was gone already."""
    return await _drop_where(connection, _upload.id == id)


async def drop_all_of(connection: Connection, type: str) -> None:
    await _drop_where(connection, _upload.type == type)


async def expire(db: Database, seconds: float) -> bool:
    """Drop some of the uploads that have had no new part for so long. True if there were any."""
    return await _drop_some(db, _upload.active_at < func.now() - timedelta(seconds=seconds))


async def abort(db: Database, type: str, prefix: str | None, seconds: float) -> bool:
    """Like `expire`, for those under a prefix that were begun so long ago."""
    is_old = _upload.created_at < func.now() - timedelta(seconds=seconds)
    return await _drop_some(db, _upload.type == type, func.starts_with(_upload.key, prefix or ""), is_old)


async def _drop_some(db: Database, *only: ColumnElement[bool]) -> bool:
    if ids := [id for (id,) in await db.fetch(select(_upload.id).where(*only).limit(_EXPIRED_AT_ONCE))]:
        async with db.transaction() as connection:
            await _drop_where(connection, among(_upload.id, ids), *only)
    return bool(ids)


async def part_files_among(db: Database, names: Sequence[str]) -> set[str]:
    """Those that are parts, or were and are about to be removed."""
    both = (select(table.c.file_name).where(among(table.c.file_name, names)) for table in (upload_parts, purges))
    return {name for (name,) in await db.fetch(next(both).union_all(*both))}


async def _drop_where(connection: Connection, *only: ColumnElement[bool]) -> bool:
    ids = (await connection.scalars(delete(uploads).where(*only).returning(_upload.id))).all()
    await _drop_parts(connection, among(_part.upload_id, ids))
    return bool(ids)


async def _drop_parts(connection: Connection, *only: ColumnElement[bool]) -> None:
    dropped = delete(upload_parts).where(*only).returning(_part.file_name).cte("dropped")
    files = select(dropped).where(dropped.c.file_name.is_not(None))
    await connection.execute(insert(purges).from_select(["file_name"], files))
