"""The secondary's side of a site."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import datetime
from uuid import UUID

import structlog

from secondary_service.db import identity, registry, selection
from secondary_service.db.receipt import read_receipt
from secondary_service.status import Speed, lacks_its_store, read_status
from secondary_service.upstream import Upstream
from shared.db import role
from shared.db.blob_rows import EXPECTED
from shared.db.catalog import StoredBlob
from shared.db.engine import AnyRow, Connection
from shared.db.requests import Redo
from shared.settings import Settings
from shared.site import Site
from shared.streams import coalesced
from shared.tasks import Wakeup
from shared.wire.admin import Controls
from shared.wire.blobs import RegistryEntry
from shared.wire.errors import GeoblobError
from shared.wire.failures import FailureGroup
from shared.wire.replication import FeedPage, Heartbeat
from shared.wire.status import Role, SecondaryStatus, SiteProblem
from shared.wire.urls import is_loopback
from shared.work.moves import Outcome
from shared.work.sync import sync
from shared.work.verification import NEEDS_REPLACING

_OF_A_REPLACED_PRIMARY = ("fenced", "not_primary", "stale_primary", "rival_primary")
_CATCH_UP_WITHIN = 2
_TAKES_OVER_WITHIN = 1

log = structlog.get_logger()


class Secondary(Site):
    role = Role.SECONDARY
    copy_view = RegistryEntry

    upstream: Upstream
    token: str
    primary_name: str | None

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.to_sync = Wakeup()
        self.to_repair = Wakeup()
        self.to_look_ahead = Wakeup()
        self.controls = Controls()
        self.controls_changed = Wakeup()
        self.awaited: set[UUID] = set()
        """Blobs for whose verification a writer at the primary is waiting."""
        self.failures: list[FailureGroup] = []
        """The first failing blobs of each cause, which heartbeats name to the primary."""
        self._speed = Speed()
        self.damaged_on_primary: list[UUID] = []
        self.is_far_behind = True
        """Whether much of the feed is still to be read."""
        self.last_event: int | None = None
        self.primary_time: datetime | None = None
        """What the primary's clock showed at the last heartbeat."""
        self.orders: list[UUID] = []
        self.to_exchange_events = Wakeup()
        self._primary_stepped_down: SiteProblem | None = None

    async def establish_identity(self) -> AnyRow:
        given = self.settings.site_token and self.settings.site_token.get_secret_value()
        known = await identity.establish(self.db, self.settings.primary_url if given else None)
        if not (token := (known and known.site_token) or given) or not known:
            missing = "--primary-url" if token else "--site-token"
            raise GeoblobError("invalid_setting", f"A secondary needs {missing}; `geoblob sites add` prints one.")
        self.token = token
        self.controls, self.primary_name = Controls(**known.controls), known.primary_name
        self.upstream = Upstream(known.primary_url, self.token, self.settings, own_url=self.url)
        self.resources.push_async_callback(self.upstream.aclose)
        return known

    async def status(self, *, refresh: bool = False) -> SecondaryStatus:
        if refresh:
            with suppress(GeoblobError):  # the status then says that the primary is out of reach
                await self.beat()
        problems = [*await self.own_problems(), *filter(None, [self._primary_stepped_down])]
        status = await read_status(self.db, problems, self.unknown_file_count, reachable=self.reachable)
        status.download_rate, status.warnings = self._speed.given(status), self.warnings
        return status

    @property
    def is_within_reach(self) -> bool:
        """Whether the primary's machine could use this site's address."""
        return bool(self.url) and (not is_loopback(self.url) or is_loopback(self.upstream.url))

    def obey(self, controls: Controls) -> None:
        if controls != self.controls:
            self.controls = controls
            self.controls_changed.wake()
            self.wake_workers()

    async def heartbeat(self) -> Heartbeat:
        """What this site has to report to its primary now."""
        status, receipt, known = await self.status(), await read_receipt(self.db), await identity.read(self.db)
        status.position = min(status.position, known.position)  # a relisting may have begun between the two reads
        receipt.through = 0 if known.relisting or lacks_its_store(status.problems) else receipt.through
        url = self.url if self.is_within_reach else None
        term = identity.term_of(known)
        return Heartbeat(
            term=term, cursor=known.cursor, status=status, url=url, failures=self.failures, receipt=receipt
        )

    async def beat(self) -> None:
        """Send the status up, and store what comes down."""
        heartbeat = await self.heartbeat()
        async with self.contacting_primary(heartbeat.cursor):
            reply = await self.upstream.heartbeat(heartbeat)
            await identity.apply_heartbeat(self.db, reply)
            self.name, self.primary_name = reply.name, reply.roster.primary.name
            self.damaged_on_primary = reply.damaged
            self._primary_stepped_down = reply.stepped_down
            self.last_event, self.primary_time = reply.last_event, reply.now
            self.to_exchange_events.wake()
            if reply.orders != self.orders:
                self.orders = reply.orders
                self.ordered.wake()
        if self.damaged_on_primary:
            self.to_repair.wake()

    @asynccontextmanager
    async def contacting_primary(self, cursor: str | None) -> AsyncIterator[None]:
        """Tracks whether the primary answers. If it does not know the cursor, the feed is read again from its start."""
        try:
            yield
        except GeoblobError as error:
            self.reachable, self._primary_stepped_down = False, None
            if error.code != "unknown_history":
                raise
            await self._require_own_primary()
            if await identity.start_relisting(self.db, cursor):
                log.warning("the primary was restored or replaced", next="its feed is read again from the start")
            self.progress.wake()
        else:
            if not self.reachable:
                self.reachable = True
                await registry.retry_broken_transfers(self.db)
                self.wake_workers()

    async def _require_own_primary(self) -> None:
        """Raise if the primary is a stale one or a rival. Its refusal of a cursor names no term, but a page does."""
        page = await self.upstream.changes(None, wait=False, limit=1)
        if followed := identity.term_of(await identity.read(self.db)):
            followed.admit(page.term)

    async def has_caught_up_with(self, position: int) -> bool:
        return identity.shows(await identity.read(self.db), position) and not await selection.is_choosing(self.db)

    def require_fitting(self, page: FeedPage, cursor: str | None, position: int) -> None:
        if not page.follows(cursor, position):
            detail = f"{self.upstream.url} sent another page of the feed than was asked for. A proxy may be caching it."
            raise GeoblobError("primary_unreachable", detail)

    def wake_workers(self) -> None:
        super().wake_workers()
        self.to_sync.wake()

    async def after_verification(self, connection: Connection, recovered: list[UUID], failures: list[Outcome]) -> None:
        if failures:
            await role.hold(connection, self.role)
            await sync.fire(connection, "fail", failures, NEEDS_REPLACING)

    async def carry_out(self, connection: Connection, request: AnyRow, ids: Sequence[UUID]) -> int:
        match request.action:
            case Redo.RESYNC:
                return len(await sync.fire_on(connection, "reset", ids, EXPECTED))
            case Redo.SELECT:
                await selection.choose(connection, ids)
            case Redo.PRUNE:
                await selection.prune(connection, ids, selection.PruneRequest(**request.selection).order)
            case _:
                return await super().carry_out(connection, request, ids)
        return len(ids)

    async def read_elsewhere(self, blob: StoredBlob, start: int, stop: int) -> tuple[str, AsyncGenerator[bytes]]:
        return self.primary_name or Role.PRIMARY, self._from_primary(blob, start, stop)

    async def suspect_elsewhere(self, blob: StoredBlob) -> None:
        with suppress(GeoblobError):
            await self.upstream.report_suspects([blob.id])

    async def confirm_absence(self, what: str) -> bool:
        """Raise if the catalog is stale. A site that is a moment behind waits for the changes that it has heard of."""
        unsure = f"This site cannot tell whether {what} exists."
        for problem in (self._primary_stepped_down, *self.problems.current()):
            if problem and problem.code in _OF_A_REPLACED_PRIMARY:
                await role.expect_change(self.db, self.role, _TAKES_OVER_WITHIN)
                raise GeoblobError("blob_unavailable", f"{unsure} {problem.message}")
        known = await identity.read(self.db)
        if identity.has_read(known, heard_of := known.primary_position):
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_WITHIN):
                while self.reachable:
                    await asyncio.sleep(0.02)
                    if identity.has_read(await identity.read(self.db), heard_of):
                        return False
        detail = f"{unsure} It has not read all of its primary's changes yet. Try again, or ask {known.primary_url}."
        raise GeoblobError("blob_unavailable", detail, primary_url=known.primary_url)

    async def _from_primary(self, blob: StoredBlob, start: int, stop: int) -> AsyncGenerator[bytes]:
        try:
            async with aclosing(self.upstream.content(blob.id, start, stop, from_trash=True)) as chunks:
                async for chunk in coalesced(chunks):
                    yield chunk
        except GeoblobError as error:
            if error.code == "blob_deleted" == self.no_copy(blob).code:
                raise self.no_copy(blob) from error
            raise GeoblobError("blob_unavailable", f"{self.no_copy(blob).detail} {error.detail}") from error
