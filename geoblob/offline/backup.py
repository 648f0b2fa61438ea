"""A site's database as one zip file: a manifest, and each table as CSV.

Unlike pg_dump's output, it loads into any PostgreSQL that geoblob runs on, older or newer, and needs no program.
"""

import asyncio
import os
import tempfile
import time
import zipfile
import zlib
from collections.abc import Awaitable
from contextlib import aclosing
from pathlib import Path
from typing import Any, BinaryIO, cast
from uuid import UUID

import asyncpg
from pydantic import AwareDatetime, BaseModel
from sqlalchemy import func, select, text

from geoblob.host.database import existing_site, in_own_folder, recorded_in, with_database
from shared import VERSION
from shared.db import counts, migrate
from shared.db.engine import DRIVER_ERRORS, Connection, Database
from shared.db.tables import deltas, identity, metadata, types
from shared.settings import Settings
from shared.site import Site
from shared.store.folder.durable import sync_path
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

FORMAT = 1

_MANIFEST = "manifest.json"
_CSV: dict[str, Any] = {"format": "csv", "header": True}
# A backup of 0.1.0 names only its own role's tables, and the other role's must be emptied too.
_ONLY_IN_0_1_0 = [
    *("primary_identity", "blob_registry", "feed_marks"),
    *(f"registry_{name}" for name in ("identity", "types", "tokens", "sites", "requests", "purges", "counts")),
]
_OWN_TABLES = text(
    "SELECT relname FROM pg_class WHERE relkind = 'r' AND relname = ANY(:names) AND pg_table_is_visible(oid)"
).bindparams(names=[*metadata.tables, *_ONLY_IN_0_1_0])
_OTHER_SESSIONS = text("""
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'geoblob' AND pid <> pg_backend_pid()
""")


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
    tables: dict[str, list[str]]
    """Their columns, in an order in which they can be loaded."""


def create(settings: Settings, file: Path) -> Backup:
    """Save the database. The file appears whole or not at all, and only its owner can read it."""
    if not file.parent.is_dir():
        raise GeoblobError("invalid_setting", f"There is no folder {file.parent} to save the backup in.")
    with existing_site(settings) as site, tempfile.TemporaryDirectory(dir=file.parent, prefix=".geoblob-") as scratch:
        (draft := Path(scratch, "backup")).touch(0o600)
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            backup = asyncio.run(_dump(site, archive))
        sync_path(draft)
        os.replace(draft, file)
        sync_path(file.parent)
    return backup


async def _dump(site: Site, archive: zipfile.ZipFile) -> Backup:
    # The triggers make the counts anew, and generated ids are made anew too.
    tables = {
        table.name: [column.name for column in table.c if not column.identity]
        for table in metadata.sorted_tables
        if table is not deltas
    }
    async with aclosing(site.db) as db:
        await migrate.require_head(db)
        async with db.snapshot() as connection:
            await connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
            await connection.exec_driver_sql("SET LOCAL DateStyle = ISO")
            known = (await connection.execute(select(identity, func.now().label("now")))).one()
            blob_count = sum(group.blobs for group in await counts.totals(connection))
            expiring = [type.name for type in await connection.execute(select(types)) if type.expire_after]
            driver = await _driver_of(connection)
            for table, columns in tables.items():
                with archive.open(f"{table}.csv", "w", force_zip64=True) as member:
                    await _copy(
                        db, driver.copy_from_table(table, columns=columns, output=cast(BinaryIO, member), **_CSV)
                    )
    revision = migrate.revisions()[-1]
    backup = Backup(
        format=FORMAT,
        version=VERSION,
        role=site.role,
        first_role=known.first_role,
        name=known.name,
        site_id=known.site_id,
        revision=revision,
        created_at=known.now,
        blob_count=blob_count,
        expiring_types=expiring,
        tables=tables,
    )
    archive.writestr(_MANIFEST, backup.model_dump_json(indent=2))
    return backup


def restore(settings: Settings, file: Path, *, force: bool) -> Backup:
    backup = _examine(file)
    if settings.role not in (None, backup.role, backup.first_role):
        raise GeoblobError(
            "wrong_role", f"{file} is a backup of the {backup.role} {backup.name}, not of a {settings.role}."
        )
    settings = in_own_folder(settings.model_copy(update={"role": backup.first_role}))
    with with_database(settings) as located, zipfile.ZipFile(file) as archive:
        asyncio.run(_load(Database(located), archive, backup, force))
    return backup


def _examine(file: Path) -> Backup:
    """Read all of the file, so that a bad one is refused before anything changes."""
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = archive.read(_MANIFEST)
            if _Versioned.model_validate_json(manifest).format > FORMAT:
                raise _too_new(file)
            backup = Backup.model_validate_json(manifest)
            if archive.testzip() or not {f"{table}.csv" for table in backup.tables} <= {*archive.namelist()}:
                raise zipfile.BadZipFile
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, NotImplementedError, RuntimeError):
        raise GeoblobError("broken_backup", f"{file} is damaged, or is not from `geoblob backup create`.") from None
    if backup.revision not in migrate.revisions():
        raise _too_new(file)
    return backup


class _Versioned(BaseModel):
    format: int


def _too_new(file: Path) -> GeoblobError:
    return GeoblobError("schema_too_new", f"{file} is from a newer geoblob than this one. Upgrade geoblob.")


async def _load(db: Database, archive: zipfile.ZipFile, backup: Backup, force: bool) -> None:
    """Replace the rows in one transaction, at the backup's revision, and then migrate them like any others."""
    async with aclosing(db):
        await _refuse_running_site(db)
        await _refuse_a_site_in_the_way(db, backup, force)
        await migrate.migrate(db, backup.revision)
        async with db.transaction() as connection:
            await connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
            await connection.exec_driver_sql(f"TRUNCATE {', '.join(await connection.scalars(_OWN_TABLES))}")
            driver = await _driver_of(connection)
            for table, columns in backup.tables.items():
                with archive.open(f"{table}.csv") as member:
                    await _copy(db, driver.copy_to_table(table, columns=columns, source=cast(BinaryIO, member), **_CSV))
            if backup.role == Role.PRIMARY:  # a new or an older store would not give the restore away
                identity_table = identity.name if identity.name in backup.tables else "primary_identity"
                await connection.exec_driver_sql(f"UPDATE {identity_table} SET restored_at = now()")
        await migrate.migrate(db)
        await db.execute(text(f"ANALYZE {', '.join(metadata.tables)}"))


async def _refuse_running_site(db: Database) -> None:
    deadline = time.monotonic() + 2  # the sessions of a site that has just ended take a moment to go
    while (await db.fetch(_OTHER_SESSIONS))[0][0]:
        if time.monotonic() > deadline:
            raise GeoblobError("site_running", f"geoblob is using {db.address}. Stop the site's processes first.")
        await asyncio.sleep(0.1)


async def _refuse_a_site_in_the_way(db: Database, backup: Backup, force: bool) -> None:
    """Refuse to replace another site that has blobs. --force is in every restore, so it cannot excuse a wrong file."""
    if not (known := await recorded_in(db)):
        return
    if not force:
        detail = f"The database already holds a {known.role}. To replace all of it with the backup, add --force."
        raise GeoblobError("site_exists", detail)
    if known.has_blobs and known.site_id != backup.site_id:
        detail = f"The backup is of {backup.name}, but the database holds another site, {known.name}. Use an empty one."
        raise GeoblobError("site_exists", detail)


async def _driver_of(connection: Connection) -> "asyncpg.Connection[asyncpg.Record]":
    driver: asyncpg.Connection[asyncpg.Record] | None = (await connection.get_raw_connection()).driver_connection
    assert driver
    return driver


async def _copy(db: Database, copying: Awaitable[str]) -> None:
    try:
        await copying
    except DRIVER_ERRORS as error:
        raise GeoblobError("backup_failed", f"Cannot copy a table at {db.address}: {error}.") from error
