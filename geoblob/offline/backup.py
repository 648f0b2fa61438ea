"""Making, listing and restoring backups on an operator's command."""

import asyncio
import os
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel
from sqlalchemy import text

from geoblob.backups.archive import FORMAT, MANIFEST, Backup, describe, dump, load_table, record
from geoblob.backups.places import place_at
from geoblob.host.database import (
    existing_site,
    in_own_folder,
    names_a_pair,
    of_existing_site,
    recorded_in,
    with_database,
)
from shared.db import migrate
from shared.db.engine import Database
from shared.db.tables import identity, metadata
from shared.settings import Settings
from shared.store.folder.durable import sync_path
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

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


class BackupFile(BaseModel):
    file: str
    size: int


def create(settings: Settings, file: Path) -> Backup:
    """Save the database. The file appears whole or not at all, and only its owner can read it."""
    if not file.parent.is_dir():
        raise GeoblobError("invalid_setting", f"There is no folder {file.parent} to save the backup in.")
    with existing_site(settings) as site:
        return asyncio.run(_save(site.db, file))


async def _save(db: Database, file: Path) -> Backup:
    async with aclosing(db):
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".geoblob-") as scratch:
            (draft := Path(scratch, "backup")).touch(0o600)
            with draft.open("wb") as content:
                backup = await dump(db, content)
            sync_path(draft)
            os.replace(draft, file)
            sync_path(file.parent)
        with suppress(GeoblobError):  # a standby can be backed up, but takes no note of it
            await record(db, backup.created_at)
    return backup


def listed(settings: Settings) -> list[BackupFile]:
    """The zip files at the place that `backup_to` names, whichever site or command made them."""
    if not settings.backup_to and names_a_pair(settings):
        settings = of_existing_site(settings)
    if not (place := settings.backup_to):
        raise GeoblobError("invalid_setting", "The site has no `backup_to`. Name a folder or s3://BUCKET/PREFIX.")
    if isinstance(place, Path) and not place.is_dir():
        raise GeoblobError("not_found", f"There is no folder {place}.")
    sizes = asyncio.run(place_at(place, settings).sizes())
    return [BackupFile(file=f"{place}/{name}", size=sizes[name]) for name in sorted(sizes) if name.endswith(".zip")]


def restore(settings: Settings, file: Path | str, *, force: bool) -> Backup:
    """Load a file, or the object at an s3:// address."""
    with _opened(settings, file) as content:
        backup = _examine(content, file)
        if settings.role not in (None, backup.role, backup.first_role):
            detail = f"{file} is a backup of the {backup.role} {backup.name}, not of a {settings.role}."
            raise GeoblobError("wrong_role", detail)
        settings = in_own_folder(settings.model_copy(update={"role": backup.first_role}))
        with with_database(settings) as located, zipfile.ZipFile(content) as archive:
            return asyncio.run(_load(Database(located), archive, backup, force))


@contextmanager
def _opened(settings: Settings, file: Path | str) -> Iterator[BinaryIO]:
    with file.open("rb") if isinstance(file, Path) else tempfile.TemporaryFile() as content:
        if isinstance(file, str):
            from geoblob.backups.bucket import BackupBucket

            place, _, name = file.rpartition("/")
            asyncio.run(BackupBucket(place, settings).download(name, content))
        yield content


def _examine(content: BinaryIO, file: Path | str) -> Backup:
    """Read all of the file, so that a bad one is refused before anything changes."""
    try:
        with zipfile.ZipFile(content) as archive:
            manifest = archive.read(MANIFEST)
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


def _too_new(file: Path | str) -> GeoblobError:
    return GeoblobError("schema_too_new", f"{file} is from a newer geoblob than this one. Upgrade geoblob.")


async def _load(db: Database, archive: zipfile.ZipFile, backup: Backup, force: bool) -> Backup:
    """Replace the rows in one transaction, at the backup's revision, and then migrate them like any others."""
    async with aclosing(db):
        await _refuse_running_site(db)
        await _refuse_a_site_in_the_way(db, backup, force)
        await migrate.migrate(db, backup.revision)
        async with db.transaction() as connection:
            await connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
            await connection.exec_driver_sql(f"TRUNCATE {', '.join(await connection.scalars(_OWN_TABLES))}")
            for table, columns in backup.tables.items():
                with archive.open(f"{table}.csv") as member:
                    await load_table(db, connection, table, columns, member)
            if backup.role == Role.PRIMARY:  # a new or an older store would not give the restore away
                identity_table = identity.name if identity.name in backup.tables else "primary_identity"
                await connection.exec_driver_sql(f"UPDATE {identity_table} SET restored_at = now()")
        await migrate.migrate(db)
        await record(db, backup.created_at)
        await db.execute(text(f"ANALYZE {', '.join(metadata.tables)}"))
        async with db.snapshot() as connection:
            loaded = await describe(connection, backup.tables)  # an older manifest says less
        return backup.model_copy(update=loaded.model_dump(include={"epoch", "expiring_types", "public_types"}))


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
