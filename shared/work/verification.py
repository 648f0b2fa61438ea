"""The verification machine: whether a copy reads back right."""

from sqlalchemy import and_, case, func, literal_column

from shared.db.tables import states
from shared.wire.blobs import VerificationState as State
from shared.wire.failures import Cause
from shared.work.moves import DUE_BY, OUTCOME, RowMachine, retry_time

_READ_ERRORS_BEFORE_REPLACING = 3

_row = states.c
_STORED = _row.state == literal_column("2")  # synced, as the partial indexes spell it
_UNVERIFIED = {"verified_at": None, "unverified_since": func.coalesce(_row.unverified_since, func.now())}
_NO_VERDICT = {"verification_failure": None, "verification_retry_at": None, **_UNVERIFIED}
_FOUND_BAD = _row.suspect | _row.verification_failure.is_not(None)
_MISMATCH = OUTCOME.c.checksum.is_not(None)

NEEDS_REPLACING = ~_row.verification_failure.startswith(Cause.READ_ERROR, autoescape=True) | (
    _row.verification_retry_count >= _READ_ERRORS_BEFORE_REPLACING
)
"""Of failed copies: one that is wrong or gone needs it at once, and an unreadable one after more tries."""

verification = RowMachine(State, prefix="verification_")
verification.allow(
    "start",
    {State.PENDING: _STORED, State.FAILED: and_(_STORED, _row.verification_retry_at <= DUE_BY)},
    State.STARTED,
    verification_started_at=func.now(),
)
verification.allow(
    "succeed",
    {State.STARTED: OUTCOME.c.checksum == _row.checksum},
    State.SUCCEEDED,
    verified_at=func.now(),
    unverified_since=None,
    verification_checksum=OUTCOME.c.checksum,
    verification_failure=None,
    verification_retry_at=None,
    verification_retry_count=0,
    suspect=False,
    checksum_mismatch=False,
    verification_checksum_mismatched=None,
)
verification.allow(
    "fail",
    {State.STARTED: OUTCOME.c.reason.is_not(None)},
    State.FAILED,
    verification_checksum=OUTCOME.c.checksum,
    verification_failure=OUTCOME.c.reason,
    verification_retry_at=retry_time(_row.verification_retry_count),
    verification_retry_count=_row.verification_retry_count + 1,
    checksum_mismatch=_MISMATCH,
    verification_checksum_mismatched=case((_MISMATCH, _row.checksum)),
    **_UNVERIFIED,
)
verification.allow(
    "reaffirm", {State.SUCCEEDED: OUTCOME.c.checksum == _row.checksum}, State.SUCCEEDED, verified_at=func.now()
)
verification.allow("expire", {State.STARTED: verification.lease_expires_at < func.now()}, State.PENDING)
verification.allow("release", [State.STARTED], State.PENDING)
verification.allow("recheck", dict.fromkeys([State.STARTED, State.SUCCEEDED, State.FAILED], _STORED), State.PENDING)
# Dropping the verdict must not let bad bytes be served again. Only new bytes or a success end a suspicion.
verification.allow("reset", State, State.PENDING, suspect=_FOUND_BAD, **_NO_VERDICT)
verification.allow("replace", State, State.PENDING, suspect=False, **_NO_VERDICT)
verification.allow(
    "suspect",
    dict.fromkeys([State.PENDING, State.STARTED, State.SUCCEEDED], ~_FOUND_BAD),
    State.PENDING,
    suspect=True,
    **_UNVERIFIED,
)
