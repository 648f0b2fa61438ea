"""A site's database as one zip file: a manifest, and each table as CSV.

Unlike pg_dump's output, it loads into any PostgreSQL that geoblob runs on, older or newer, and needs no program.
"""

import zipfile
from collections.abc import Awaitable
from datetime import datetime
from functools import partial
from typing import IO, Any, BinaryIO, cast
from uuid import UUID

import asyncpg
from pydantic import AwareDatetime, BaseModel
from sqlalchemy import func, select, update

from shared import VERSION
from shared.db import counts, migrate, types
from shared.db.engine import DRIVER_ERRORS, Connection, Database
from shared.db.lifecycle import details_of
from shared.db.tables import deltas, identity, metadata
from shared.tasks import in_thread
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

FORMAT = 1
MANIFEST = "manifest.json"

_CSV: dict[str, Any] = {"format": "csv", "header": True}


class Backup(BaseModel):
    format: int
    version: str
    role: Role
    first_role: Role
    name: str
    site_id: UUID
    revision: str
    created_at: AwareDatetime
    blob_count: int
    expiring_types: list[str]
    public_types: list[str] = []
    epoch: int | None = None
    tables: dict[str, list[str]]
    """Their columns, in an order in which they can be loaded."""


async def dump(db: Database, file: BinaryIO) -> Backup:
    """Stream the database, as of one moment, into this file."""
    # The triggers make the counts anew, and generated ids are made anew too.
    tables = {
        table.name: [column.name for column in table.c if not column.identity]
        for table in metadata.sorted_tables
        if table is not deltas
    }
    await migrate.require_head(db)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        async with db.snapshot() as connection:
            await connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
            await connection.exec_driver_sql("SET LOCAL DateStyle = ISO")
            backup = await describe(connection, tables)
            driver = await _driver_of(connection)
            for table, columns in tables.items():
                with archive.open(f"{table}.csv", "w", force_zip64=True) as member:
                    write: Any = partial(_write, member)
                    await _copy(db, driver.copy_from_table(table, columns=columns, output=write, **_CSV))
        archive.writestr(MANIFEST, backup.model_dump_json(indent=2))
    return backup


async def load_table(db: Database, connection: Connection, table: str, columns: list[str], rows: IO[bytes]) -> None:
    driver = await _driver_of(connection)
    await _copy(db, driver.copy_to_table(table, columns=columns, source=cast(BinaryIO, rows), **_CSV))


async def record(db: Database, time: datetime) -> None:
    """Note that a backup as of this time is in place, unless a later one is on record."""
    known = identity.c.backed_up_at
    is_outdated = known.is_(None) | (known < time) | (known > func.now())
    await db.execute(update(identity).where(is_outdated).values(backed_up_at=time))


async def describe(connection: Connection, tables: dict[str, list[str]]) -> Backup:
    known = (await connection.execute(select(identity, func.now().label("now")))).one()
    all_types = [details_of(type) for type in await types.listed(connection)]
    return Backup(
        format=FORMAT,
        version=VERSION,
        role=known.role,
        first_role=known.first_role,
        name=known.name,
        site_id=known.site_id,
        revision=migrate.revisions()[-1],
        created_at=known.now,
        blob_count=sum(group.blobs for group in await counts.totals(connection)),
        expiring_types=[
            type.name for type in all_types if type.expire_after or type.keep_versions or type.expiry_rules
        ],
        public_types=[type.name for type in all_types if type.public],
        epoch=known.epoch,
        tables=tables,
    )


async def _write(member: IO[bytes], rows: bytes) -> None:
    """Compress in a thread. The driver reads no more until this returns, which bounds the memory."""
    await in_thread(lambda: member.write(rows))


async def _driver_of(connection: Connection) -> "asyncpg.Connection[asyncpg.Record]":
    driver: asyncpg.Connection[asyncpg.Record] | None = (await connection.get_raw_connection()).driver_connection
    assert driver
    return driver


async def _copy(db: Database, copying: Awaitable[str]) -> None:
    try:
        await copying
    except DRIVER_ERRORS as error:
        raise GeoblobError("backup_failed", f"Cannot copy a table at {db.address}: {error}.") from error
