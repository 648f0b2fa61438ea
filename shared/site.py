"""One process's hold on a site: its database and store, and the few hooks in which the roles differ."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property
from typing import ClassVar, Self
from uuid import UUID

from sqlalchemy import delete, false, func, select

from shared.db import requests
from shared.db.catalog import Catalog, StoredBlob
from shared.db.columns import with_ids
from shared.db.engine import AnyRow, Connection, Database
from shared.db.migrate import History
from shared.db.requests import Redo
from shared.db.schema import Schema
from shared.db.secrets import holder_in
from shared.settings import Settings
from shared.store.base import Store
from shared.store.opening import store_for
from shared.tasks import Bell
from shared.tokens import hash_token, holder_of
from shared.wire.access import Grant, Scope
from shared.wire.blobs import Checksum, VerificationState
from shared.wire.errors import GeoblobError
from shared.wire.status import AnyStatus, Role, SiteProblem
from shared.work.loops import Problems
from shared.work.moves import Outcome, RowMachine
from shared.work.unknown_files import UnknownFiles

ADMIN = "admin"
OWN_ADMIN = Grant(name=ADMIN, scope=Scope.ADMIN)
REASSIGNED = "geoblob_reassigned"


class Site(ABC):
    role: ClassVar[Role]
    schema: ClassVar[Schema]
    history: ClassVar[History]
    verification: ClassVar[RowMachine]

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
        self.catalog = Catalog(self.db, self.schema, self.confirm_absence)
        self.problems = Problems()
        self.unknown_files = UnknownFiles(self.db, self.schema, settings.reverify_every)
        self.resources = AsyncExitStack()
        self.to_verify = Bell()
        self.to_redo = Bell()
        self.progress = Bell()
        """Rings when the status has changed."""
        self.rescued = Bell()
        self.reassigned = Bell()
        self.channels = {REASSIGNED: self.reassigned}
        """The bells that the site's other processes ring."""
        self.url = settings.public_url or ""
        """Where other sites reach this one. The host fills in where it listens."""

    @cached_property
    def admin_token_hash(self) -> str:
        assert self.settings.admin_token, "the host makes an admin token first"
        return hash_token(self.settings.admin_token.get_secret_value())

    async def open(self) -> None:
        """Closing `resources` undoes it."""
        self.resources.push_async_callback(self.db.aclose)
        await (self.history.require_head if self.settings.no_migrate else self.history.migrate)(self.db)
        self._open_store(await self.establish_identity())

    @asynccontextmanager
    async def attached(self) -> AsyncIterator[Self]:
        """For a command that works on a site which has run before, and that changes none of its settings."""
        async with self.resources:
            self.resources.push_async_callback(self.db.aclose)
            await self.history.require_head(self.db)
            self._open_store((await self.db.fetch(select(self.schema.identity)))[0])
            yield self

    def _open_store(self, identity: AnyRow) -> None:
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
        """Runs in the transaction that records the verdicts. `recovered` copies had failed before."""

    @abstractmethod
    async def forget_copies(self, connection: Connection, ids: Sequence[UUID]) -> None:
        """Runs in the transaction that purges these blobs. It must revoke their leases and retire their file names."""

    async def carry_out(self, connection: Connection, request: AnyRow, ids: Sequence[UUID]) -> int:
        """Do what a request asks for one batch of live blobs, and return how many of them it applies to."""
        if request.action == Redo.DISTRUST:
            return len(await self.verification.fire_on(connection, "reset", ids))
        await self.verification.fire_on(connection, "recheck", ids)
        to_be_read = with_ids(self.schema.states, ids, self.verification.can("start", VerificationState.PENDING))
        return (await connection.execute(select(func.count()).where(to_be_read))).scalar_one()

    async def tidy(self) -> bool:
        """Delete bookkeeping that is of no more use. True if there may be more."""
        await requests.forget_finished(self.db, self.schema)
        return False

    async def require_writable(self) -> None:
        """Raise if the database is a standby. Reads alone would never show it."""
        await self.db.execute(delete(self.schema.requests).where(false()))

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
        """The store has seen a failover that the database, which was restored, knows nothing of."""

    def wake_workers(self) -> None:
        self.to_verify.ring()
        self.progress.ring()

    def after_rescue(self) -> None:
        """Have the store's marker written at once, since a database from before this change would remove blobs."""
        self.rescued.ring()
        self.progress.ring()

    def begin_shutdown(self) -> None:  # noqa: B027 - optional
        """End the requests that would wait on."""

    def no_copy(self, blob: StoredBlob) -> GeoblobError:
        return GeoblobError("blob_unavailable", f"The site {self.name} has no good copy of {blob.type}/{blob.key}.")

    async def user_of(self, token: str) -> Grant | None:
        """For the site's own admin token, and the primary's tokens."""
        if own := holder_of(token, [(OWN_ADMIN, self.admin_token_hash)]):
            return own
        row = await holder_in(self.db, self.schema.tokens, token)
        return Grant(**row._mapping) if row else None

    async def member_of(self, token: str) -> Grant | None:
        """For the token of another site. The gate lets it through to the replication routes alone."""
        site = await holder_in(self.db, self.schema.sites, token)
        return Grant(name=site.name, scope=Scope.ADMIN) if site else None

    async def doubt(self, ids: Sequence[UUID]) -> None:
        """Stop serving copies that looked wrong, and have them verified now. Only verification declares damage."""
        async with self.db.transaction() as connection:
            await self.verification.fire_on(connection, "suspect", ids)
        self.to_verify.ring()

    async def doubt_elsewhere(self, blob: StoredBlob) -> None:  # noqa: B027 - optional
        """Tell the site that `read_elsewhere` named that its copy arrived with the wrong bytes."""

    @abstractmethod
    async def confirm_absence(self, what: str) -> bool:
        """Raise instead of a 404 if this site knows that its catalog is stale. False means to look once more."""
