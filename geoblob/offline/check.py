"""Diagnosing a site from its folder and database, whether or not it is running. It changes no blob and no row."""

import asyncio
import shutil
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel
from sqlalchemy import func, select

from geoblob.client.local import SiteFolder
from geoblob.host.database import names_a_pair, of_existing_site, role_to_run, with_database
from primary_service.blobs.ids import new_target
from secondary_service.upstream import Upstream
from shared.db import migrate, tables
from shared.db.engine import AnyRow, Database
from shared.settings import SECRETS, Settings
from shared.settings_file import entries_in, files_for
from shared.store.contract import FileError, Store
from shared.store.drafts import drafts_in
from shared.store.opening import store_for
from shared.tokens import read_secret
from shared.units import count_of, format_duration, format_size
from shared.upkeep.unknown_files import unknown_among
from shared.wire.errors import GeoblobError
from shared.wire.failures import NOT_BLOBS
from shared.wire.status import SILENCE_LIMIT, Role
from shared.wire.urls import is_in_the_clear

_LEAST_FREE = 2**30
_MOST_SKEW = 30


class Finding(BaseModel):
    site: str
    check: str
    ok: bool
    message: str


def check(settings: Settings) -> list[Finding]:
    if names_a_pair(settings) and not settings.role:
        return [finding for role in Role for finding in check(settings.model_copy(update={"role": role}))]
    settings = of_existing_site(settings)
    checkup = _Checkup(settings.role or "")
    with checkup.of("database"), with_database(settings, share=True) as located:
        asyncio.run(checkup.run(located, role_to_run(located)))
    return checkup.findings


class _Checkup:
    def __init__(self, site: str) -> None:
        self._site = site
        self.findings: list[Finding] = []

    def note(self, check: str, message: str, ok: bool = True) -> None:
        self.findings.append(Finding(site=self._site, check=check, ok=ok, message=message))

    @contextmanager
    def of(self, check: str) -> Iterator[None]:
        """Note an error in the block as this check's failure, and go on after the block."""
        try:
            yield
        except (GeoblobError, FileError) as error:
            self.note(check, str(error), ok=False)

    async def run(self, settings: Settings, role: Role) -> None:
        self._site, self._settings = role, settings
        async with aclosing(Database(settings)) as db:
            fsync, version = func.current_setting("fsync"), func.current_setting("server_version")
            [(syncs, number, now)] = await db.fetch(select(fsync, version, func.now()))
            self._note_clock("the database", now)
            durable = syncs == "on"
            self.note("database", f"PostgreSQL {number} at {db.address}{'' if durable else ' has fsync off'}.", durable)
            with self.of("migrations"):
                await migrate.require_head(db)
                if not (identities := await db.fetch(select(tables.identity))):
                    raise GeoblobError("not_found", "The site has never run. Start it with `geoblob serve`.")
                self._call_it(identities[0].name)
                self.note("migrations", "The schema is current.")
                with self.of("store"):
                    await self._check_store(db, identities[0])
                if role == Role.SECONDARY:
                    await self._check_primary(identities[0])
        self._check_secrets()

    def _call_it(self, name: str) -> None:
        """Put the site's name on its findings. Until now it went by its role."""
        self._site = name
        for finding in self.findings:
            finding.site = name

    async def _check_store(self, db: Database, identity: AnyRow) -> None:
        place = self._settings.store_place
        store = store_for(self._settings, identity.site_id)
        try:
            async with drafts_in(store) as drafts:
                await drafts.write_many([(new_target(), b"geoblob check")])
                await drafts.stage([])  # syncs it
            self.note("store", f"{place} is this site's, and takes writes.")
            if isinstance(place, Path):
                free = shutil.disk_usage(place).free
                self.note("free space", f"{format_size(free)} is free.", free >= _LEAST_FREE)
            unknown = await self._count_unknown_files(db, store)
            advice = f" They stay; `geoblob failures` names them. {NOT_BLOBS}" if unknown else ""
            self.note("unknown files", f"{count_of(unknown, 'file')} that no row knows.{advice}")
        finally:
            await store.close()

    async def _count_unknown_files(self, db: Database, store: Store) -> int:
        count = 0
        async for names in store.names():
            count += len(await unknown_among(db, names))
        return count

    async def _check_primary(self, identity: AnyRow) -> None:
        settings, file = self._settings, SiteFolder(self._settings.dir).site_token
        given = settings.site_token.get_secret_value() if settings.site_token else file.exists() and read_secret(file)
        if not (token := identity.site_token or given):
            return self._go_by_last_contact(identity)
        upstream = Upstream(identity.primary_url, token, settings)
        try:
            page = await upstream.latest_changes(identity.cursor)
        except GeoblobError as error:
            return self.note("token" if error.code == "site_token_refused" else "primary", error.detail, ok=False)
        finally:
            await upstream.aclose()
        unencrypted = ", but unencrypted" if is_in_the_clear(upstream.url) else ""
        behind = count_of(page.head - identity.position, "change")
        self.note("primary", f"{upstream.url} answers{unencrypted}. This site is {behind} behind.")
        self.note("token", "The primary accepts this site's token.")
        return self._note_clock("the primary", page.now)

    def _go_by_last_contact(self, identity: AnyRow) -> None:
        """Judge the token by the site's last contact, since only the running service's environment holds it."""
        if identity.last_contact_at and datetime.now(UTC) - identity.last_contact_at < SILENCE_LIMIT:
            self.note("primary", f"The site is in contact with {identity.primary_url}, so its token is good.")
            self.note("clock", "That of the primary was not compared. For that, give --site-token.")
        else:
            self.note("token", "The site is out of contact. To find out why, give its --site-token.", ok=False)

    def _check_secrets(self) -> None:
        if (file := SiteFolder(self._settings.dir).admin_token).exists():
            self._note_privacy("admin token", file)
        for file in files_for(self._settings.dir):
            if entries_in(file).keys() & SECRETS:
                self._note_privacy("settings", file)

    def _note_privacy(self, check: str, file: Path) -> None:
        private = not file.stat().st_mode & 0o077
        verdict = "is private" if private else "is open to other users. Run chmod 600"
        self.note(check, f"{file} {verdict}.", private)

    def _note_clock(self, whose: str, theirs: datetime) -> None:
        skew = abs((datetime.now(UTC) - theirs).total_seconds())
        self.note("clock", f"This machine and {whose} differ by {format_duration(skew)}.", skew <= _MOST_SKEW)
