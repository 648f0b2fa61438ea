"""Opening a site's database from its location flags, and reading the role that it records."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, SecretStr
from sqlalchemy import func, select

from geoblob.client.local import SiteFolder
from geoblob.host.postgres import embedded_postgres
from geoblob.host.remembered import with_remembered_store
from primary_service.site import Primary
from secondary_service.site import Secondary
from shared.db.engine import Connection, Database
from shared.settings import Settings
from shared.site import Site
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

SITES: dict[Role, type[Site]] = {Role.PRIMARY: Primary, Role.SECONDARY: Secondary}


def names_a_pair(settings: Settings) -> bool:
    is_one_site = settings.database_url or (settings.dir / "postgres").exists()
    folders = [settings.dir / role for role in Role]
    return not is_one_site and all(map(Path.is_dir, folders)) and any((each / "postgres").exists() for each in folders)


def in_own_folder(settings: Settings) -> Settings:
    """Given the folder of a pair, --role picks one of its two sites instead of founding a third."""
    if not names_a_pair(settings):
        return settings
    if not settings.role:
        raise GeoblobError("invalid_setting", f"{settings.dir} holds a pair. Choose one of its sites with --role.")
    return settings.model_copy(update={"dir": settings.dir / settings.role})


def of_existing_site(settings: Settings) -> Settings:
    """Of a pair, the site that has the role now; by default, the primary."""
    if names_a_pair(settings):
        first, second = sorted((SiteFolder(settings.dir / role) for role in Role), key=SiteFolder.rank, reverse=True)
        settings = settings.model_copy(update={"dir": (second if settings.role == Role.SECONDARY else first).path})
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
    with embedded_postgres(settings.dir, share=share) as url:
        yield settings.model_copy(update={"database_url": SecretStr(url), "database_password": None})


class Recorded(NamedTuple):
    reassignments: int
    role: Role
    first_role: Role


async def recorded_in(db: Database) -> Recorded | None:
    """The role in which the site last ran, if it has."""
    found = []
    for role, site in SITES.items():
        table = site.schema.identity
        [(has_table,)] = await db.fetch(select(func.to_regclass(table.name).is_not(None)))
        for row in await db.fetch(select(table.c.reassignments, table.c.first_role)) if has_table else ():
            found.append(Recorded(row.reassignments, role, Role(row.first_role)))
    return max(found, default=None)  # a process that started in the very moment of a switch can leave a second one


def recorded(settings: Settings) -> Recorded | None:
    async def read() -> Recorded | None:
        async with aclosing(Database(settings)) as db:
            return await recorded_in(db)

    return asyncio.run(read())


def role_to_run(settings: Settings) -> Role:
    return role_given(recorded(settings), settings.role)


def role_given(known: Recorded | None, flag: Role | None) -> Role:
    """After a failover the flag is simply out of date. Before one, it shows a mistake."""
    if known and flag not in (None, known.role) and not known.reassignments:
        detail = f"This database belongs to a {known.role}. A {flag} needs its own --dir or --database-url."
        raise GeoblobError("wrong_role", detail)
    if not (role := known.role if known else flag):
        raise GeoblobError("invalid_setting", "A new site needs --role primary or --role secondary.")
    return role


async def drop_other_role(connection: Connection, role: Role) -> None:
    """Remove the tables of the role that the site does not have. A failover that was given up leaves them, empty."""
    for other in set(SITES.values()) - {SITES[role]}:
        await other.history.drop(connection, other.schema.tables)


class Migration(BaseModel):
    role: Role
    before: str
    after: str


def migrate(settings: Settings, target: str) -> Migration:
    async def run(located: Settings, role: Role) -> Migration:
        history = SITES[role].history
        async with aclosing(Database(located)) as db:
            before = await history.current(db)
            if history.resolve(target) != history.revisions[-1] and await recorded_in(db):
                async with db.transaction() as connection:  # an older geoblob could not take on the other role in them
                    await drop_other_role(connection, role)
            await history.migrate(db, target)
            return Migration(role=role, before=before or "base", after=await history.current(db) or "base")

    with with_database(in_own_folder(settings), share=True) as located:
        return asyncio.run(run(located, role_to_run(located)))
