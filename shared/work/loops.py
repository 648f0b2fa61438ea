"""Background loops that outlive any failure, and the problems they have right now."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Hashable

import structlog

from shared.db.role import RoleChanged
from shared.tasks import Wakeup, wait_for
from shared.wire.errors import GeoblobError
from shared.wire.status import SiteProblem

Step = Callable[[], Awaitable[bool | None]]

# Short, so that a site notices the end of an outage promptly.
_LONGEST_PAUSE = 2.0

log = structlog.get_logger()


class Problems:
    """What keeps this process's loops from working. Each is logged when it starts and when it ends."""

    def __init__(self) -> None:
        self._by_source: dict[Hashable, SiteProblem] = {}
        self._failures: dict[Hashable, int] = {}

    def current(self) -> list[SiteProblem]:
        return list({problem.code: problem for problem in self._by_source.values()}.values())

    def note(self, source: Hashable, error: Exception) -> float:
        """Record a failure, and return how long its source should pause."""
        if isinstance(error, RoleChanged) and source not in self._failures:
            self._failures[source] = 0  # it is a problem only if the loop is still there after the pause
            return _LONGEST_PAUSE
        if isinstance(error, GeoblobError):
            problem, trace = SiteProblem(code=error.code, message=error.detail), None
        else:
            problem, trace = SiteProblem(code="internal_error", message="A background task failed; see the log."), error
        if not self._has(problem.code):
            log.error("problem", code=problem.code, detail=problem.message, exc_info=trace)
        self._by_source[source] = problem
        failures = self._failures[source] = min(self._failures.get(source, 0) + 1, 10)
        return min(0.05 * 2.0**failures, _LONGEST_PAUSE) * random.uniform(0.75, 1)

    def forget(self, source: Hashable) -> None:
        """Drop the problem of a loop that has been stopped. It is not known to have ended."""
        self._failures.pop(source, None)
        self._by_source.pop(source, None)

    def clear(self, source: Hashable) -> None:
        self._failures.pop(source, None)
        if (problem := self._by_source.pop(source, None)) and not self._has(problem.code):
            log.info("problem ended", code=problem.code)

    def _has(self, code: str) -> bool:
        return any(problem.code == code for problem in self._by_source.values())


async def repeat(
    step: Step, problems: Problems, *, every: float, wakeup: Wakeup | None = None, gap: float = 0, busy_gap: float = 0
) -> None:
    """Run `step` for ever: again at once if it returns True, else after `every` seconds or at a wakeup.

    Wakeups within `gap` seconds of a step's start are answered together, which turns a trickle of work into batches.
    While they keep coming, the gap widens to `busy_gap`.
    """
    wakeup, pause = wakeup or Wakeup(), gap
    try:
        while True:
            woken, started = wakeup.listen(), time.monotonic()
            try:
                more = await step()
            except Exception as error:
                await asyncio.sleep(problems.note(step, error))
            else:
                problems.clear(step)
                if not more:
                    await wait_for(woken, every)
                    elapsed = time.monotonic() - started
                    pause = min(pause * 1.2, busy_gap) if elapsed < busy_gap else gap
                    await asyncio.sleep(min(pause, every) - elapsed)
    finally:
        problems.forget(step)
