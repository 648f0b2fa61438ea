"""What both versions of the signature share."""

import hmac
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import quote

from shared.s3.call import Call, unescaped
from shared.s3.errors import S3Error

MAX_SKEW = timedelta(minutes=15)


class Signature(NamedTuple):
    access_key_id: str
    verify: Callable[[str], None]
    """Given that key's secret, raises unless it made this signature."""


def require_among(given: str, expected: Iterable[str]) -> None:
    if not any(hmac.compare_digest(given.encode(), each.encode()) for each in expected):
        detail = "The signature does not match. Check the secret key, and that no proxy changes the Host or the path."
        raise S3Error("SignatureDoesNotMatch", detail)


def require_recent(signed_at: datetime | None) -> datetime:
    if not signed_at or signed_at.year < 1970:
        raise S3Error("AccessDenied", "A signed request needs a valid Date or x-amz-date header.")
    if abs((now := datetime.now(UTC)) - signed_at) > MAX_SKEW:
        detail = f"The request's time is over 15 minutes from this site's, {now:%Y-%m-%dT%H:%M:%SZ}. Check both clocks."
        raise S3Error("RequestTimeTooSkewed", detail)
    return signed_at


def require_unexpired(unix_time: float) -> None:
    if datetime.now(UTC).timestamp() > unix_time:
        raise S3Error("AccessDenied", "Request has expired.")


def spellings_of_path(call: Call) -> list[str]:
    """As the standard escapes it, and as it was sent. Clients sign one or the other."""
    return list(dict.fromkeys([quote(unescaped(call.head.path)), call.head.path]))
