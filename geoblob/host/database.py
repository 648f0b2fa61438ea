"""Opening a site's database from its location flags, and reading the role that it records."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from pydantic import SecretStr
from sqlalchemy import func, select, text

from geoblob.client.local import SiteFolder
from geoblob.host.postgres import embedded_postgres
from geoblob.host.remembered import with_remembered_store
from primary_service.site import Primary
from secondary_service.site import Secondary
from shared.db.engine import Database
from shared.settings import Settings
from shared.site import Site
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

# The tables that may record a site, each with the SQL for its role and the table of its blobs. 0.1.0 has one per role.
_IDENTITIES = {
    "site_identity": ("role", "blobs"),
    "primary_identity": ("'primary'", "blobs"),
    "registry_identity": ("'secondary'", "blob_registry"),
}
SITES: dict[Role, type[Site]] = {Role.PRIMARY: Primary, Role.SECONDARY: Secondary}


def names_a_pair(settings: Settings) -> bool:
    is_one_site = settings.database_url or (settings.dir / "postgres").exists()
    folders = [settings.dir / role for role in Role]
    return not is_one_site and all(map(Path.is_dir, folders)) and any((each / "postgres").exists() for each in folders)


def in_own_folder(settings: Settings) -> Settings:
    """The settings of one site. Given the folder of a pair, --role picks one instead of founding a third."""
    if not names_a_pair(settings):
        return settings
    if not settings.role:
        raise GeoblobError("invalid_setting", f"{settings.dir} holds a pair. Choose one of its sites with --role.")
    return settings.in_folder(settings.dir / settings.role)


def of_existing_site(settings: Settings) -> Settings:
    """Of a pair, the site that has the role now; by default, the primary."""
    if names_a_pair(settings):
        first, second = sorted((SiteFolder(settings.dir / role) for role in Role), key=SiteFolder.rank, reverse=True)
        settings = settings.in_folder((second if settings.role == Role.SECONDARY else first).path)
    if not settings.database_url and not (settings.dir / "postgres").exists():
        raise GeoblobError("invalid_setting", f"There is no site in {settings.dir}. Give --dir or --database-url.")
    return settings


@contextmanager
def existing_site(settings: Settings) -> Iterator[Site]:
    """The site, running or not, for a command to attach to."""
    with with_database(of_existing_site(settings), share=True) as located:
        if not (known := recorded(located)):
            raise GeoblobError("not_found", "The site has never run. Start it with `geoblob serve`.")
        yield SITES[role_given(known, located.role)](located)


@contextmanager
def with_database(settings: Settings, *, share: bool = False) -> Iterator[Settings]:
    """The same settings, with the URL of a running database and the store that the site's folder remembers."""
    settings = with_remembered_store(settings)
    if settings.database_url:
        yield settings
        return
    settings.dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    with embedded_postgres(settings.dir, share=share, workers=settings.workers) as url:
        yield settings.model_copy(update={"database_url": SecretStr(url), "database_password": None})


class Recorded(NamedTuple):
    reassignments: int
    role: Role
    first_role: Role
    site_id: UUID
    name: str
    has_blobs: bool


async def recorded_in(db: Database) -> Recorded | None:
    """The site that the database holds, if it has run. The database may be at any revision."""
    found = []
    for table, (role, blobs) in _IDENTITIES.items():
        [(has_table,)] = await db.fetch(select(func.to_regclass(table).is_not(None)))
        query = f"SELECT reassignments, {role}, first_role, site_id, name, EXISTS (SELECT FROM {blobs}) FROM {table}"
        for reassignments, role, first_role, *rest in await db.fetch(text(query)) if has_table else ():
            found.append(Recorded(reassignments, Role(role), Role(first_role), *rest))
    return max(found, default=None)  # in 0.1.0, a process that started during a failover can leave a second one


def recorded(settings: Settings) -> Recorded | None:
    async def read() -> Recorded | None:
        async with aclosing(Database(settings)) as db:
            return await recorded_in(db)

    return asyncio.run(read())


def role_to_run(settings: Settings) -> Role:
    return role_given(recorded(settings), settings.role)


def role_given(known: Recorded | None, flag: Role | None) -> Role:
    """The role to run. A flag that differs shows a mistake, unless a failover has put it out of date."""
    if known and flag not in (None, known.role) and not known.reassignments:
        detail = f"This database belongs to a {known.role}. A {flag} needs its own --dir or --database-url."
        raise GeoblobError("wrong_role", detail)
    if not (role := known.role if known else flag):
        raise GeoblobError("invalid_setting", "A new site needs --role primary or --role secondary.")
    return role
