"""State machines whose events compile into one UPDATE for a whole batch. Nothing else writes a state column."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from enum import StrEnum
from typing import Any, NamedTuple, cast
from uuid import UUID

from sqlalchemy import (
    ColumnElement,
    Executable,
    Integer,
    Interval,
    Text,
    Update,
    Uuid,
    and_,
    bindparam,
    column,
    func,
    literal_column,
    or_,
    select,
    true,
    update,
)
from sqlalchemy.dialects.postgresql import ARRAY
from transitions import Machine, Transition

from shared.db.columns import Literals, among_given, from_hex, unindexed
from shared.db.engine import Connection
from shared.db.tables import FAILURE_LENGTH, states
from shared.wire.errors import printable

Guard = ColumnElement[bool]
_ALWAYS = true()


class Outcome(NamedTuple):
    """What happened to one blob: the input of an event."""

    id: UUID
    checksum: str | None = None
    reason: str | None = None
    """Why it failed, as `code: explanation`."""


_outcomes = func.unnest(
    bindparam("outcome_ids", type_=Literals(Uuid)),
    bindparam("outcome_checksums", type_=Literals(Text)),
    bindparam("outcome_reasons", type_=ARRAY(Text, dimensions=1)),
)
_given = _outcomes.table_valued(column("id", Uuid), column("hex", Text), column("reason", Text)).render_derived()
OUTCOME = select(_given.c.id, from_hex(_given.c.hex).label("checksum"), _given.c.reason).subquery("outcome")
"""Each row's Outcome, for guards and effects to refer to."""

LEASE_TOKEN = bindparam("token", type_=Uuid)
LEASE_END = func.now() + bindparam("lease", type_=Interval)
DUE_BY = func.now() + bindparam("ahead", timedelta(0), type_=Interval)
"""Now, except when a worker looks ahead to learn how long it may sleep."""

_in_order = select(states.c.id).where(among_given(states.c.id, "ids")).order_by(states.c.id)
_LOCK_ROWS = select(func.count()).select_from(_in_order.with_for_update(key_share=True).subquery())


def retry_time(failures_before: ColumnElement[int]) -> ColumnElement[Any]:
    """When to try again: in about a second, doubling up to an hour. Jitter spreads rows that failed together."""
    seconds = func.least(func.power(2, func.least(failures_before, 12)), 3600) * (1 - func.random() / 4)
    return func.now() + func.make_interval(0, 0, 0, 0, 0, 0, seconds)


class Move(Transition):
    """A transition with the condition that PostgreSQL checks, and the columns that it sets."""

    def __init__(self, *args: Any, guard: Guard, effects: Mapping[str, Any]) -> None:
        super().__init__(*args)
        self.guard = guard
        self.effects = effects


class RowMachine(Machine):
    """The state of each copy, in the column `<prefix>state`. A row holds a lease while it is `started`."""

    transition_cls = Move

    def __init__(self, choices: type[StrEnum], prefix: str = "") -> None:
        names = [state.value for state in choices]
        super().__init__(model=None, states=names, initial=names[0], auto_transitions=False)
        self.state = states.c[f"{prefix}state"]
        self.retry_at = states.c[f"{prefix}retry_at"]
        self.retry_count = states.c[f"{prefix}retry_count"]
        self.lease_token = states.c[f"{prefix}lease_token"]
        self.lease_expires_at = states.c[f"{prefix}lease_expires_at"]
        self._numbers = {name: literal_column(str(number), Integer) for number, name in enumerate(names)}
        self._in_state = {name: self.state == number for name, number in self._numbers.items()}
        self._compiled: dict[tuple[str, Guard], Executable] = {}

    def allow(
        self, event: str, sources: Mapping[Any, Guard] | Iterable[StrEnum], dest: StrEnum, **effects: Any
    ) -> None:
        """Define an event. `sources` may map each state to its guard."""
        started = dest == "started"
        effects |= {
            self.state.name: self._numbers[dest],
            self.lease_token.name: LEASE_TOKEN if started else None,
            self.lease_expires_at.name: LEASE_END if started else None,
        }
        guards = sources if isinstance(sources, Mapping) else dict.fromkeys(sources, true())
        for source, guard in guards.items():
            self.add_transition(event, source.value, dest.value, guard=guard, effects=effects)

    def moves(self, event: str, source: str = "*") -> list[Move]:
        moves = self.get_transitions(event, str(source))
        assert moves, f"no event {event} from {source}"
        return cast(list[Move], moves)

    def effects(self, event: str) -> Mapping[str, Any]:
        return self.moves(event)[0].effects

    def is_in(self, state: str) -> Guard:
        return self._in_state[state]

    def can(self, event: str, source: str = "*") -> Guard:
        return or_(*(and_(self.is_in(str(move.source)), move.guard) for move in self.moves(event, source)))

    def statement(self, event: str, *only: Guard) -> Update:
        """The event for the rows that `only` finds. It must lead to an index, since the guard is kept from them."""
        return update(states).where(unindexed(self.can(event)), *only).values(self.effects(event))

    async def fire(
        self, connection: Connection, event: str, outcomes: Sequence[Outcome], only: Guard = _ALWAYS, **parameters: Any
    ) -> list[UUID]:
        """Move the rows that can move, and return their ids. `only` must be a constant, which may take parameters."""
        if not outcomes:
            return []
        ids = [outcome.id for outcome in outcomes]
        if len(ids) > 1:
            await lock_rows(connection, ids)
        if (statement := self._compiled.get((event, only))) is None:
            id = states.c.id
            statement = self.statement(event, id == OUTCOME.c.id, unindexed(only)).returning(id)
            self._compiled[event, only] = statement
        reasons = [outcome.reason and _short_and_clean(outcome.reason) for outcome in outcomes]
        parameters |= {
            "outcome_ids": ids,
            "outcome_checksums": [outcome.checksum for outcome in outcomes],
            "outcome_reasons": reasons if any(reasons) else [],  # unnest fills up with nulls
        }
        return list((await connection.scalars(statement, parameters)).all())

    async def fire_on(
        self, connection: Connection, event: str, ids: Iterable[UUID], only: Guard = _ALWAYS, **parameters: Any
    ) -> list[UUID]:
        """`fire`, for an event that takes no input."""
        return await self.fire(connection, event, [Outcome(id) for id in ids], only, **parameters)

    def mermaid(self) -> str:
        arrows = [f"    {move.source} --> {move.dest}: {event}" for event in self.events for move in self.moves(event)]
        return "\n".join(["stateDiagram-v2", f"    [*] --> {self.initial!s}", *arrows])


async def lock_rows(connection: Connection, ids: Sequence[UUID]) -> None:
    """Lock these blobs' states in the order of their ids, so that batches which overlap cannot deadlock."""
    if ids:
        await connection.execute(_LOCK_ROWS, {"ids": ids})


def _short_and_clean(reason: str) -> str:
    return printable(reason[:FAILURE_LENGTH])[:FAILURE_LENGTH]
