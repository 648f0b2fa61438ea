"""A server that goes without closing its connections, as when a managed PostgreSQL moves to another machine."""

import asyncio
import ctypes
import socket
import struct
import sys
from contextlib import aclosing

import pytest
from sqlalchemy import func, select

from geoblob import GeoblobError
from shared.db.engine import Database, socket_of
from shared.settings import Settings
from tests.support.postgres import sql
from tests.support.waiting import eventually

SO_ATTACH_FILTER = 26
SLEEPERS = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the timeout")


async def drop_all_that_arrives(connection):
    return_nothing = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    ours = socket_of((await connection.get_raw_connection()).driver_connection)
    ours.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(return_nothing)))


@pytest.fixture
async def db(database_url):
    async with aclosing(Database(Settings(database_url=database_url, silence_timeout=1))) as db:
        yield db


async def test_a_database_that_vanishes_between_statements_is_an_outage(db):
    with pytest.raises(GeoblobError, match="Cannot use the database"):
        async with db.transaction() as connection:
            await drop_all_that_arrives(connection)
            await connection.execute(select(1))
    assert await db.fetch(select(1)) == [(1,)]


@pytest.mark.long
async def test_a_slow_statement_is_awaited_until_its_database_vanishes(db, database_url):
    with pytest.raises(GeoblobError, match="Cannot use the database"):
        async with db.autocommit() as connection:
            slept = await connection.scalar(select(func.pg_sleep(2.5).is_not(None)))
            endless = asyncio.create_task(connection.execute(select(func.pg_sleep(60))))
            await asyncio.to_thread(eventually, lambda: sql(database_url, SLEEPERS))
            await drop_all_that_arrives(connection)
            await endless
    assert slept
