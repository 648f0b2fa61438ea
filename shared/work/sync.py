"""The sync machine: whether a blob's bytes are in place. On a primary they are from the start."""

from sqlalchemy import and_, case, func, select

from shared.db.blob_rows import EXPECTED
from shared.db.tables import blobs, states
from shared.wire.blobs import SyncState as State
from shared.wire.failures import Cause
from shared.work.moves import DUE_BY, OUTCOME, RowMachine, retry_time
from shared.work.verification import verification

_row = states.c
_NO_FAILURE = {"last_sync_failure": None, "retry_count": 0, "retry_at": None}
# A download that succeeds and then fails verification, again and again, must slow down too.
_failures = func.greatest(_row.retry_count, _row.verification_retry_count - 1)
# Retries of a blob that the primary has lost start slow: the feed says when it is back.
_slow_start = case((OUTCOME.c.reason.startswith(Cause.LOST_ON_PRIMARY, autoescape=True), 4), else_=0)
_has_reason = OUTCOME.c.reason.is_not(None)

sync = RowMachine(State)
sync.allow(
    "start",
    {State.PENDING: EXPECTED, State.FAILED: and_(EXPECTED, _row.retry_at <= DUE_BY)},
    State.STARTED,
    arrived_bytes=None,
)
sync.allow(
    "succeed",
    {State.STARTED: OUTCOME.c.checksum == _row.checksum},
    State.SYNCED,
    has_copy=True,
    last_synced_at=func.now(),
    **_NO_FAILURE,
    **verification.effects("replace"),
)
# The first read-back shares the download's lease, which spares each blob a second claim and two more writes.
sync.allow(
    "succeed_verified",
    {State.STARTED: OUTCOME.c.checksum == _row.checksum},
    State.SYNCED,
    **{**sync.effects("succeed"), **verification.effects("start"), **verification.effects("succeed")},
)
sync.allow("adopt", dict.fromkeys(State, OUTCOME.c.checksum == _row.checksum), State.SYNCED, **sync.effects("succeed"))
# A primary has nowhere to download from. It takes a copy to be there, and has it repaired if verification disagrees.
sync.allow("assume", State, State.SYNCED, has_copy=True, wanted=True, **_NO_FAILURE, **verification.effects("reset"))
sync.allow(
    "fail",
    {State.STARTED: _has_reason, State.SYNCED: _has_reason},
    State.FAILED,
    # From synced, the copy was found wrong or gone. A download that fails leaves an earlier copy as it was.
    has_copy=and_(_row.has_copy, sync.is_in(State.STARTED)),
    last_sync_failure=OUTCOME.c.reason,
    retry_count=_row.retry_count + 1,
    retry_at=retry_time(_failures + _slow_start),
)
sync.allow(
    "expire",
    {State.STARTED: sync.lease_expires_at < func.now()},
    State.FAILED,
    last_sync_failure=f"{Cause.LEASE_EXPIRED}: the worker stopped or froze during the download",
    retry_count=_row.retry_count + 1,
    retry_at=case((_failures == 0, func.now()), else_=retry_time(_failures)),
)
sync.allow("release", [State.STARTED], State.PENDING)
sync.allow("reset", State, State.PENDING, retry_at=None, **verification.effects("reset"))
sync.allow(
    "purge",
    dict.fromkeys(State, select(blobs.c.purged_at).where(blobs.c.id == _row.id).scalar_subquery().is_not(None)),
    State.PENDING,
    has_copy=False,
    generation=_row.generation + 1,
    **_NO_FAILURE,
    **verification.effects("replace"),
)
