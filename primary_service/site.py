"""The primary's side of a site."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from functools import cached_property
from uuid import UUID, uuid4

from primary_service.db import blobs, feed, fence, identity, passes, sites, tokens
from primary_service.db.fence import Fence
from primary_service.status import read_status
from shared.db import locks, role
from shared.db.engine import AnyRow, Connection
from shared.settings import Settings
from shared.site import Site
from shared.tasks import Wakeup
from shared.tokens import hash_token
from shared.wire.errors import GeoblobError
from shared.wire.replication import Term
from shared.wire.status import PrimaryStatus, Role
from shared.work.moves import Outcome

CONFIRMED = "geoblob_confirmed"
_FOLLOWS_WITHIN = 5


class Primary(Site):
    role = Role.PRIMARY

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.to_sequence = Wakeup()
        self.feed_grew = Wakeup()
        self.confirmed = Wakeup()
        self.channels |= {feed.GREW: self.feed_grew, CONFIRMED: self.confirmed}
        self.fenced = Wakeup()

    @cached_property
    def term(self) -> Term:
        return Term.model_validate(self.identity, from_attributes=True)

    async def establish_identity(self) -> AnyRow:
        if self.settings.pair and not self.settings.site_token:
            raise GeoblobError("invalid_setting", "--pair needs --site-token, the token that the secondary will use.")
        known = await identity.establish(self.db, self.settings.name)
        role.require(self.role, known.role)
        await tokens.put_admin(self.db, self.admin_token_hash)
        if self.settings.pair == known.name:
            raise GeoblobError("invalid_setting", f"--pair cannot name the primary itself, which is {known.name}.")
        if self.settings.pair and self.settings.site_token:
            paired = self.settings.pair, hash_token(self.settings.site_token.get_secret_value())
            if not (known.reassignments and await identity.was_renamed(self.db, *paired)):
                await sites.put(self.db, *paired)
        return known

    async def status(self, *, refresh: bool = False) -> PrimaryStatus:
        await self.sequence()  # so that `position` covers every write that has been acknowledged
        status = await read_status(self.db, await self.own_problems(), self.unknown_file_count, self.url)
        status.warnings += self.warnings
        return status

    async def after_verification(self, connection: Connection, recovered: list[UUID], failures: list[Outcome]) -> None:
        await blobs.announce(connection, recovered)

    async def tidy(self) -> bool:
        await super().tidy()
        return await passes.prune(self.db, await sites.positions(self.db))

    async def confirm_absence(self, what: str) -> bool:
        if (current := await self.current_fence()) and current.term:
            if current.handed_over:
                await role.expect_change(self.db, self.role, _FOLLOWS_WITHIN)
            raise current.refusal()
        return True

    async def recall_epoch(self, epoch: int) -> None:
        later = self.term.model_copy(update={"epoch": epoch, "term_id": uuid4()})
        async with self.without_writers() as (connection, current, _):
            if not (current and current.term and current.term.epoch >= epoch):
                await fence.yield_to(connection, Fence(by="This site's store", term=later), epoch)

    def after_write(self) -> None:
        self.to_sequence.wake()
        self.to_verify.wake()

    async def after_batch(self) -> None:
        """Wake the workers and number a batch of a bulk change, so that no backlog builds up ahead of new blobs."""
        self.after_write()
        await self.sequence()

    def begin_shutdown(self) -> None:
        super().begin_shutdown()
        self.confirmed.wake()
        self.feed_grew.wake()

    async def sequence(self) -> None:
        if await feed.sequence(self.db):
            self.feed_grew.wake()
            self.progress.wake()

    @asynccontextmanager
    async def announcing(self) -> AsyncIterator[tuple[Connection, Fence | None]]:
        """A transaction whose effect the secondaries hear of at once. Yields the fence too.

        Behind a fence the feed gets no new position, because a successor must be able to reach its end.
        """
        async with self.db.transaction() as connection:
            await locks.take(connection, locks.Lock.FEED)
            current = await fence.read(connection)
            await (feed.wake_polls if current else feed.advance)(connection)
            yield connection, current
        self.feed_grew.wake()

    @asynccontextmanager
    async def administering(self) -> AsyncIterator[Connection]:
        """A transaction for changes of types, tokens and sites, which a fence stops like any other write."""
        async with self.announcing() as (connection, current):
            if current:
                raise current.refusal()
            yield connection
        self.progress.wake()

    @asynccontextmanager
    async def without_writers(self) -> AsyncIterator[tuple[Connection, Fence | None, datetime]]:
        """The only kind of transaction that may change the fence. Yields the fence as it is, and the time."""
        async with self.db.transaction() as connection:
            now = await blobs.lock_all_keys(connection)
            await locks.take(connection, locks.Lock.FEED)
            await role.hold(connection, self.role)
            yield connection, await fence.read(connection), now

    async def current_fence(self) -> Fence | None:
        async with self.db.autocommit() as connection:
            return await fence.read(connection)

    async def refuse_if_fenced(self) -> None:
        """Refuse an upload before its body is read. The commit checks again."""
        if current := await self.current_fence():
            raise current.refusal()
