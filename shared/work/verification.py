"""The verification machine, used by both roles."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Table, and_, func, true

from shared.wire.blobs import VerificationState as State
from shared.wire.failures import Cause
from shared.work.moves import DUE_BY, OUTCOME, Guard, RowMachine, retry_time

_READ_ERRORS_BEFORE_REPLACING = 3


def needs_replacing(table: Table) -> Guard:
    """For failed rows: a copy that is wrong or gone does at once, an unreadable one after more tries."""
    unreadable = table.c.verification_failure.startswith(Cause.READ_ERROR, autoescape=True)
    return ~unreadable | (table.c.verification_retry_count >= _READ_ERRORS_BEFORE_REPLACING)


def verification_machine(
    table: Table,
    *,
    stored: Guard | None = None,
    on_success: Mapping[str, Any] | None = None,
    on_failure: Mapping[str, Any] | None = None,
) -> RowMachine:
    """`stored` marks the rows whose bytes are in place; the mappings set columns that only this table has."""
    row = table.c
    stored = true() if stored is None else stored
    unverified = {"verified_at": None, "unverified_since": func.coalesce(row.unverified_since, func.now())}
    machine = RowMachine(table, State, prefix="verification_")
    machine.allow(
        "start",
        {State.PENDING: stored, State.FAILED: and_(stored, row.verification_retry_at <= DUE_BY)},
        State.STARTED,
        verification_started_at=func.now(),
    )
    machine.allow(
        "succeed",
        {State.STARTED: OUTCOME.c.checksum == row.checksum},
        State.SUCCEEDED,
        verified_at=func.now(),
        unverified_since=None,
        verification_checksum=OUTCOME.c.checksum,
        verification_failure=None,
        verification_retry_at=None,
        verification_retry_count=0,
        suspect=False,
        **(on_success or {}),
    )
    machine.allow(
        "fail",
        {State.STARTED: OUTCOME.c.reason.is_not(None)},
        State.FAILED,
        verification_checksum=OUTCOME.c.checksum,
        verification_failure=OUTCOME.c.reason,
        verification_retry_at=retry_time(row.verification_retry_count),
        verification_retry_count=row.verification_retry_count + 1,
        **unverified,
        **(on_failure or {}),
    )
    machine.allow("expire", {State.STARTED: machine.lease_expires_at < func.now()}, State.PENDING)
    machine.allow("release", [State.STARTED], State.PENDING)
    machine.allow("recheck", dict.fromkeys([State.STARTED, State.SUCCEEDED, State.FAILED], stored), State.PENDING)
    no_verdict = {"verification_failure": None, "verification_retry_at": None, **unverified}
    # Dropping the verdict must not let bad bytes be served again. Only new bytes or a success end a suspicion.
    found_bad = row.suspect | row.verification_failure.is_not(None)
    machine.allow("reset", State, State.PENDING, suspect=found_bad, **no_verdict)
    machine.allow("replace", State, State.PENDING, suspect=False, **no_verdict)
    unchallenged = dict.fromkeys([State.PENDING, State.STARTED, State.SUCCEEDED], ~found_bad)
    machine.allow("suspect", unchallenged, State.PENDING, suspect=True, **unverified)
    return machine
