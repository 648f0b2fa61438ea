"""Locks that this site keeps against its primary's word."""

from datetime import datetime

from sqlalchemy import func, select

from shared.db.blob_rows import HELD, OVERRIDDEN, OVERRIDDEN_UNTIL, of_its_state
from shared.db.engine import Connection, Database
from shared.db.tables import blobs
from shared.units import count_of
from shared.wire.errors import printable
from shared.wire.locks import Lock, LockMode
from shared.wire.status import Role, SiteProblem

_CODE = "lock_overridden"
_MOST_COUNTED = 1000
_some = select(blobs.c.type, blobs.c.key).where(OVERRIDDEN, of_its_state(HELD)).order_by(OVERRIDDEN_UNTIL)
_COUNT = select(func.count()).select_from(_some.limit(_MOST_COUNTED + 1).subquery())
_ADVICE = {
    Role.PRIMARY: "Its catalog has weaker ones than it has promised. `geoblob lock --mode compliance` sets them again.",
    Role.SECONDARY: (
        "The primary has dropped, forgotten or shortened them, so check its clock and who has changed its database. "
        "Then `geoblob stranded return` here gives it the blobs and their locks again."
    ),
}


class HeldLock(Lock):
    """A blob's lock as the primary has it, with what this site remembers besides."""

    promised_until: datetime | None
    forgotten_until: datetime | None
    forgotten_hold: bool

    def as_held(self, now: datetime) -> Lock:
        promised = Lock(lock_mode=LockMode.COMPLIANCE, retain_until=self.promised_until)
        hold = self.legal_hold or self.forgotten_hold
        if promised.retains_at(now):
            return promised.model_copy(update={"legal_hold": hold})
        return self.with_lock(
            Lock(lock_mode=LockMode.GOVERNANCE, retain_until=self.forgotten_until, legal_hold=hold), now
        )


async def problems(connection: Connection, role: Role) -> list[SiteProblem]:
    """It names no key, since tokens of any reach see the status and its events."""
    if not (count := await connection.scalar(_COUNT)):
        return []
    amount = count_of(count, "blob") if count <= _MOST_COUNTED else f"over {_MOST_COUNTED:,} blobs"
    message = f"This site keeps the locks of {amount} by itself. {_ADVICE[role]}"
    return [SiteProblem(code=_CODE, message=message)]


async def with_example(db: Database, problem: SiteProblem) -> SiteProblem:
    """If the problem is this one, add one of its keys. The caller's token must reach them all."""
    if problem.code == _CODE:
        for type, key in await db.fetch(_some.limit(1)):
            return SiteProblem(code=_CODE, message=f"{problem.message} One of them is {printable(f'{type}/{key}')}.")
    return problem
