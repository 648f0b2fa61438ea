"""Keeping a process that has not heard of a change of role from writing as the site's former self.

Both roles use the same tables, so nothing else would stop it.
"""

import asyncio
import time

from sqlalchemy import func, select

from shared.db.engine import Connection, Database
from shared.db.locks import Lock
from shared.db.tables import identity
from shared.wire.errors import GeoblobError
from shared.wire.status import Role

ROLE = select(identity.c.role).scalar_subquery()

_SHARE = select(func.pg_try_advisory_xact_lock_shared(Lock.ROLE.value, 0))
_READ = select(ROLE)


class RoleChanged(GeoblobError):
    def __init__(self) -> None:
        super().__init__("failover_in_progress", "The site is changing its role. Try again.")


def require(role: Role, recorded: str) -> None:
    if recorded != role:
        raise RoleChanged


async def expect_change(db: Database, role: Role, timeout: float) -> None:
    """Raise if the site gives this role up within so many seconds."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        require(role, (await db.fetch(_READ))[0][0])
        await asyncio.sleep(0.02)


async def hold(connection: Connection, role: Role) -> None:
    """Raise unless the site has this role, and keep it so until the transaction ends.

    It never waits, so a caller that has locked rows cannot deadlock with the change.
    """
    if not await connection.scalar(_SHARE):
        raise RoleChanged
    require(role, (await connection.execute(_READ)).scalar_one())
