"""A lock, as the headers of an upload or a download."""

from collections.abc import Mapping
from datetime import UTC, datetime

from shared.s3 import xml
from shared.s3.errors import S3Error
from shared.wire.locks import Lock, LockMode

_MODE, _UNTIL, _HOLD = (f"x-amz-object-lock-{name}" for name in ("mode", "retain-until-date", "legal-hold"))


def lock_headers(lock: Lock) -> dict[str, str]:
    headers = {_HOLD: "ON"} if lock.legal_hold else {}
    if lock.lock_mode and lock.retain_until:
        headers |= {_MODE: lock.lock_mode.upper(), _UNTIL: exactly(lock.retain_until)}
    return headers


def exactly(until: datetime) -> str:
    """A lock's date, unrounded. A client may send it back, and a rounded one would shorten the lock."""
    return xml.timestamp(until, "microseconds" if until.microsecond % 1000 else "milliseconds")


def lock_in(headers: Mapping[str, str]) -> Lock:
    mode, until, hold = (headers.get(name, "") for name in (_MODE, _UNTIL, _HOLD))
    if other := next((name for name in headers if _is_unknown(name)), None):
        raise S3Error("NotImplemented", f"geoblob does not implement {other[:80]}. Leave it out.")
    if bool(mode) != bool(until) or mode not in ("", "GOVERNANCE", "COMPLIANCE"):
        raise S3Error("InvalidArgument", f"{_MODE} must be GOVERNANCE or COMPLIANCE, and goes with {_UNTIL}.")
    if hold not in ("", "ON", "OFF"):
        raise S3Error("InvalidArgument", f"{_HOLD} must be ON or OFF.")
    lock = Lock(legal_hold=hold == "ON")
    if mode:
        lock.lock_mode, lock.retain_until = LockMode(mode.lower()), xml.time_in(until, _UNTIL)
        if not lock.retains_at(datetime.now(UTC)):
            raise S3Error("InvalidArgument", f"{_UNTIL} must be in the future.")
    return lock


def _is_unknown(name: str) -> bool:
    return name.startswith("x-amz-object-lock-") and name not in (_MODE, _UNTIL, _HOLD)
