"""Every advisory lock that geoblob takes, so that no two share a number."""

from enum import IntEnum

from sqlalchemy import Integer, bindparam, func, select

from shared.db.engine import Connection


class Lock(IntEnum):
    MIGRATION = 0x67656F00
    FEED = 0x67656F01
    COUNTS = 0x67656F02
    KEYS = 0x67656F03
    MARKER = 0x67656F04
    WAITS = 0x67656F05
    ROLE = 0x67656F06
    EVENTS = 0x67656F07
    BACKUP = 0x67656F08
    RUNNING = 0x67656F10
    LEADER = 0x67656F11


_TAKE = select(func.pg_advisory_xact_lock(bindparam("lock", type_=Integer), 0))


async def take(connection: Connection, lock: Lock) -> None:
    """Wait for the lock, and hold it until the transaction ends."""
    await connection.execute(_TAKE, {"lock": lock.value})


async def try_take(connection: Connection, lock: Lock) -> bool:
    return bool(await connection.scalar(select(func.pg_try_advisory_xact_lock(lock.value, 0))))
