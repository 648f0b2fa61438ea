"""Small pieces of concurrency."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, TypeVar, TypeVarTuple

Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class Threads:
    """Threads for one kind of blocking work, made as they are needed. The loop's own stay free for DNS lookups."""

    def __init__(self, name: str, most: int) -> None:
        self._executor = ThreadPoolExecutor(most, name)

    def start(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> asyncio.Future[Result]:
        """Like `asyncio.to_thread`: a cancelled caller leaves the thread running."""
        return asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)

    async def run(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Like `start`, but a cancelled caller waits for the thread, so its clean-up never races with it."""
        future = self.start(function, *arguments)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            while not future.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([future])
            future.exception()  # else it would be logged
            raise


in_thread = Threads("chunk", 256).run
"""For hashing, inflating or writing one chunk of a transfer."""


async def cancel_all(tasks: Collection[asyncio.Future[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def race(*coroutines: Coroutine[Any, Any, Result]) -> Result:
    """Run until the first one ends, stop the others, and return or raise what the first one did."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(tasks)
    results = [task.result() for task in tasks if task in done]
    return results[0]


async def concurrently(
    action: Callable[[Item], Awaitable[Result]], items: Sequence[Item], at_once: int
) -> list[Result]:
    """The results, in order. After an error nothing new starts, and it is raised once what is running has ended."""
    results: dict[int, Result] = {}
    errors: list[Exception] = []
    waiting = enumerate(items)

    async def work() -> None:
        try:
            for index, item in waiting:
                if errors:
                    return
                results[index] = await action(item)
        except Exception as error:
            errors.append(error)

    await asyncio.gather(*(work() for _ in range(min(at_once, len(items)))))
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


class Crew:
    """One task for each job of a list that changes."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}

    async def keep(self, jobs: Mapping[Any, Callable[[], Coroutine[Any, Any, None]]]) -> None:
        """Start the jobs that are new, and stop those that are no longer named."""
        await cancel_all([self._tasks.pop(name) for name in self._tasks.keys() - jobs.keys()])
        self._tasks |= {name: asyncio.create_task(jobs[name]()) for name in jobs.keys() - self._tasks.keys()}

    async def aclose(self) -> None:
        await self.keep({})


class Wakeup:
    """Tells this process's loops that there may be work. Listen first and look second, and none is missed."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def wake(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    def listen(self) -> asyncio.Event:
        return self._next


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class Lookups(Generic[Item, Result]):
    """Makes one query of the lookups that arrive together. Each gets an answer that was read after it asked.

    A query is for whatever arrived during the one before, so nobody waits for a batch to fill.
    """

    def __init__(self, look_up: Callable[[list[Item]], Awaitable[Mapping[Item, Result]]]) -> None:
        self._look_up = look_up
        self._waiting: list[tuple[Item, asyncio.Future[Result | None]]] = []
        self._running: asyncio.Task[None] | None = None

    async def get(self, item: Item) -> Result | None:
        self._waiting.append((item, answer := asyncio.Future[Result | None]()))
        self._running = self._running or asyncio.create_task(self._drain())
        return await answer

    async def _drain(self) -> None:
        try:
            while batch := self._waiting:
                self._waiting = []
                try:
                    found = await self._look_up([*{item for item, _ in batch}])
                except Exception as error:
                    for _, answer in batch:
                        if not answer.cancelled():
                            answer.set_exception(error)
                else:
                    for item, answer in batch:
                        if not answer.cancelled():
                            answer.set_result(found.get(item))
        finally:
            self._running = None
