"""The time from an upload's acknowledgement until the secondary has committed it as verified."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

import asyncpg
import uvloop

from benchmarks import uploader
from benchmarks.processes import TIMEOUT
from benchmarks.sites import Site

_CONNECTIONS = 32
_LOOK_EVERY = 0.005
# Plan each look afresh. A plan kept from the empty registry reads every row, and that time would count as a delay.
_PLANNING = {"enable_seqscan": "off", "plan_cache_mode": "force_custom_plan"}
_VERIFIED = """
    SELECT key FROM blob_registry WHERE type = $1 AND key = ANY($2) AND deleted_at IS NULL AND state = 2
    AND verification_state = 2
"""


def of_uploads(primary: Site, secondary: Site, rate: float, go_on: Callable[[int], bool]) -> list[float]:
    """Uploads start on a fixed schedule, however slow the answers are, while `go_on(number so far)` holds."""
    return uvloop.run(_measure(primary, secondary, rate, go_on))


async def _measure(primary: Site, secondary: Site, rate: float, go_on: Callable[[int], bool]) -> list[float]:
    acknowledged: dict[str, float] = {}
    delays: list[float] = []
    async with asyncio.timeout(TIMEOUT), AsyncExitStack() as stack:
        database = await asyncpg.connect(secondary.database_url, server_settings=_PLANNING)
        stack.push_async_callback(database.close)
        idle: asyncio.Queue[Callable[[str], Awaitable[None]]] = asyncio.Queue()
        for _ in range(_CONNECTIONS):
            idle.put_nowait(await stack.enter_async_context(uploader.connected(primary)))

        async def upload() -> None:
            put = await idle.get()
            await put(key := secrets.token_hex(8))
            acknowledged[key] = time.perf_counter()
            idle.put_nowait(put)

        async def send() -> None:
            started, count = time.perf_counter(), 0
            async with asyncio.TaskGroup() as uploads:
                while go_on(count):
                    uploads.create_task(upload())
                    count += 1
                    await asyncio.sleep(started + count / rate - time.perf_counter())

        sending = asyncio.create_task(send())
        while acknowledged or not sending.done():
            await asyncio.sleep(_LOOK_EVERY)
            for (key,) in await database.fetch(_VERIFIED, uploader.TYPE, list(acknowledged)) if acknowledged else ():
                delays.append(time.perf_counter() - acknowledged.pop(key))
        await sending
    return delays
