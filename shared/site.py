"""One process's hold on a site: its database and store, and the few hooks in which the roles differ."""

import asyncio
import hmac
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property
from typing import Any, ClassVar, Self
from uuid import UUID

from sqlalchemy import delete, false, func, select

from shared.db import events, migrate, orders, requests, role, samples, tables, types
from shared.db.catalog import Catalog, StoredBlob
from shared.db.columns import with_ids
from shared.db.engine import AnyRow, Connection, Database
from shared.db.frozen import end_frozen_sessions
from shared.db.history import StoredVersion
from shared.db.requests import Redo
from shared.db.secrets import holder_in
from shared.settings import Settings
from shared.store.contract import Store
from shared.store.opening import store_for
from shared.tasks import Wakeup, cancel_all
from shared.tokens import hash_token
from shared.wire.access import Grant, Scope
from shared.wire.blobs import Checksum, VerificationState
from shared.wire.errors import GeoblobError
from shared.wire.events import Kind
from shared.wire.status import AnyStatus, Role, SiteProblem, SiteWarning
from shared.work.loops import Problems
from shared.work.moves import Outcome
from shared.work.verification import verification

ADMIN = "admin"
OWN_ADMIN = Grant(name=ADMIN, scope=Scope.ADMIN)
REASSIGNED = "geoblob_reassigned"
ORDERED = "geoblob_ordered"


class Site(ABC):
    role: ClassVar[Role]
    copy_view: ClassVar[type[Checksum]] = Checksum
    """All that the site tracks about a blob."""

    id: UUID
    name: str
    store: Store
    identity: AnyRow
    """Its row, as it was when this process took the site up."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.db = Database(settings)
        self.catalog = Catalog(self.db, self.confirm_absence, lambda: self.reachable)
        self.reachable = False
        """On a secondary: whether the last poll or heartbeat was answered, by its own primary."""
        self.problems = Problems()
        self.warnings: list[SiteWarning] = []
        """Those about this site's machine, as of the last look."""
        self.unknown_file_count = 0
        self.resources = AsyncExitStack()
        self.to_verify = Wakeup()
        self.to_redo = Wakeup()
        self.to_purge = Wakeup()
        self.progress = Wakeup()
        """Wakes when the status has changed."""
        self.rescued = Wakeup()
        self.store_changed = Wakeup()
        """Wakes when the store may hold files that no row knows."""
        self.reassigned = Wakeup()
        self.events_grew = Wakeup()
        self.ordered = Wakeup()
        """Wakes when an audit or a reverify of all sites may await this one."""
        self.stopping = asyncio.Event()
        self.channels = {REASSIGNED: self.reassigned, events.GREW: self.events_grew, ORDERED: self.ordered}
        """The wakeups that the site's other processes set off, by channel."""
        self.url = settings.public_url or ""
        """Where other sites reach this one. The host fills in where it listens."""

    @cached_property
    def admin_token_hash(self) -> str:
        assert self.settings.admin_token, "the host makes an admin token first"
        return hash_token(self.settings.admin_token.get_secret_value())

    async def open(self) -> None:
        """Connect to the database and the store. `resources` closes them."""
        self.resources.push_async_callback(self.db.aclose)
        await (migrate.require_head if self.settings.no_migrate else migrate.migrate)(self.db)
        ending = asyncio.create_task(end_frozen_sessions(self.db, self.settings.frozen_after))
        self.resources.push_async_callback(cancel_all, [ending])
        self._open_store(await self.establish_identity())

    @asynccontextmanager
    async def attached(self) -> AsyncIterator[Self]:
        """Open a site that has run before, for a command that changes none of its settings."""
        async with self.resources:
            self.resources.push_async_callback(self.db.aclose)
            await migrate.require_head(self.db)
            self._open_store((await self.db.fetch(select(tables.identity)))[0])
            yield self

    def _open_store(self, identity: AnyRow) -> None:
        role.require(self.role, identity.role)
        self.identity, self.id, self.name = identity, identity.site_id, identity.name
        self.store = store_for(self.settings, identity.site_id)
        self.resources.push_async_callback(self.store.close)

    @abstractmethod
    async def establish_identity(self) -> AnyRow:
        """Record or load the site's identity, once the schema is in place."""

    @abstractmethod
    async def status(self, *, refresh: bool = False) -> AnyStatus: ...

    @abstractmethod
    async def after_verification(self, connection: Connection, recovered: list[UUID], failures: list[Outcome]) -> None:
        """Act on verdicts, in the transaction that records them. `recovered` copies had failed before."""

    async def carry_out(self, connection: Connection, request: AnyRow, ids: Sequence[UUID]) -> int:
        """Do what a request asks for one batch of kept blobs, and return how many of them it applies to."""
        if request.action == Redo.DISTRUST:
            return len(await verification.fire_on(connection, "reset", ids))
        await verification.fire_on(connection, "recheck", ids)
        to_be_read = with_ids(tables.states, ids, verification.can("start", VerificationState.PENDING))
        return (await connection.execute(select(func.count()).where(to_be_read))).scalar_one()

    async def tidy(self) -> bool:
        """Delete bookkeeping that is of no more use. True if there may be more."""
        await requests.forget_finished(self.db)
        await types.forget_removed(self.db)
        await samples.forget_old(self.db)
        await orders.forget_old(self.db, self.settings.event_retention)
        return False

    async def record(self, kind: Kind, by: str, /, **details: Any) -> None:
        """Record an event that has no transaction to share."""
        async with self.db.autocommit() as connection:
            await events.record(connection, kind, by, **details)
        self.progress.wake()

    async def number_events(self) -> None:
        """On a primary, let readers see the events so far. A secondary's own get there through its primary."""
        if self.role == Role.PRIMARY and await events.number(self.db):
            self.events_grew.wake()

    async def has_caught_up_with(self, position: int) -> bool:
        """Whether the site knows every change up to this position of the feed, and which blobs it wants."""
        return True

    async def refuse_if_fenced(self) -> None:  # noqa: B027 - optional
        """Raise if the site is a primary that takes no writes."""

    async def require_writable(self) -> None:
        """Raise if the database is a standby. Reads alone would never show it."""
        await self.db.execute(delete(tables.requests).where(false()))

    async def own_problems(self) -> list[SiteProblem]:
        """What keeps this process from working."""
        try:
            await self.require_writable()
            self.problems.clear(self.db)
        except GeoblobError as error:
            self.problems.note(self.db, error)
        return self.problems.current()

    async def read_elsewhere(self, blob: StoredBlob, start: int, stop: int) -> tuple[str, AsyncGenerator[bytes]]:
        """Another site's name and its copy of a blob that has no good copy here."""
        raise self.no_copy(blob)

    async def recall_epoch(self, epoch: int) -> None:  # noqa: B027 - optional
        """Act on a failover that the store has seen, but that the restored database knows nothing of."""

    def wake_workers(self) -> None:
        self.to_verify.wake()
        self.progress.wake()

    def after_rescue(self) -> None:
        """Have the store's marker written at once, since a database from before this change would remove blobs."""
        self.rescued.wake()
        self.progress.wake()

    def begin_shutdown(self) -> None:
        """End the requests that would wait on."""
        self.stopping.set()
        self.events_grew.wake()

    def no_copy(self, blob: StoredBlob) -> GeoblobError:
        if isinstance(blob, StoredVersion) and blob.missing:
            detail = f"What {blob.type}/{blob.key} held then has been purged at {self.name}. Another site may have it."
            return GeoblobError("blob_deleted", detail)
        return GeoblobError("blob_unavailable", f"The site {self.name} has no good copy of {blob.type}/{blob.key}.")

    async def user_of(self, token: str) -> Grant | None:
        return await self.user_with(hash_token(token))

    async def user_with(self, token_hash: str) -> Grant | None:
        """What the token with this hash grants, if it is the site's own admin token or one that the primary made."""
        if hmac.compare_digest(token_hash, self.admin_token_hash):
            return OWN_ADMIN
        row = await holder_in(self.db, tables.tokens, token_hash)
        return Grant(**row._mapping) if row else None

    async def member_with(self, token_hash: str) -> Grant | None:
        """What another site's token grants. The gate lets it through to the replication routes alone."""
        site = await holder_in(self.db, tables.sites, token_hash)
        return Grant(name=site.name, scope=Scope.ADMIN) if site else None

    async def suspect(self, ids: Sequence[UUID]) -> None:
        """Stop serving copies that looked wrong, and have them verified now. Only verification declares damage."""
        async with self.db.transaction() as connection:
            await verification.fire_on(connection, "suspect", ids)
        self.to_verify.wake()

    async def suspect_elsewhere(self, blob: StoredBlob) -> None:  # noqa: B027 - optional
        """Tell the site that `read_elsewhere` named that its copy arrived with the wrong bytes."""

    @abstractmethod
    async def confirm_absence(self, what: str) -> bool:
        """Raise instead of a 404 if this site knows that its catalog is stale. False means to look once more."""
