"""What obstore's errors mean. It gives S3's status and code only in their text, so a test holds each reading here."""

import re

from obstore.exceptions import BaseError, InvalidPathError

S3_ERRORS = (BaseError, OSError)

_KEYS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_ADVICE = {
    "NoSuchBucket": "Make the bucket, or correct --storage",
    "InvalidAccessKeyId": _KEYS,
    "SignatureDoesNotMatch": _KEYS,
    "AccessDenied": f"{_KEYS}, and that they may read, write, delete and list there",
    "ExpiredToken": "Give a new AWS_SESSION_TOKEN",
    "RequestTimeTooSkewed": "Set this machine's clock",
    "AuthorizationHeaderMalformed": "Check AWS_REGION",
}


def code_of(error: Exception) -> str | None:
    found = re.search(r"<Code>(\w{1,64})</Code>", str(error))
    return found[1] if found else None


def status_of(error: Exception) -> int | None:
    found = re.search(r"status code: (\d{3})", str(error))
    return int(found[1]) if found else None


def is_about_the_object(error: Exception) -> bool:
    """True if S3 says that the object is missing, forbidden, unreadable with this key, or shorter than was asked for.

    Whatever else goes wrong may be an outage. S3 throttles by prefix, so one can spare the marker.
    """
    refused = status_of(error) in (400, 403, 416) and code_of(error) != "RequestTimeout"
    return refused or isinstance(error, FileNotFoundError)


def is_too_large(error: Exception) -> bool:
    return code_of(error) == "EntityTooLarge" or status_of(error) == 413


def is_full(error: Exception) -> bool:
    return status_of(error) == 507 or code_of(error) in ("QuotaExceeded", "XMinioStorageFull")


def reason_for(error: Exception) -> str:
    """An error in plain words. Its own text is never used, since S3 repeats the request's credentials there."""
    if code := code_of(error):
        return f"S3 answers {code}. {_ADVICE[code]}" if code in _ADVICE else f"S3 answers {code}"
    if status := status_of(error):
        return f"S3 answers HTTP {status}"
    if isinstance(error, InvalidPathError):
        return "it holds an object with an empty, '.' or '..' segment in its name, which is no blob. Move it away"
    words = re.sub(r"\S*/\S*", "", str(error)).lower()  # in an address, a bucket's name could pass for a cause
    if "redirect" in words:
        return "the bucket is in another region. Set AWS_REGION"
    if "certificate" in words:
        return "S3's certificate is not trusted. AWS_CA_BUNDLE names a private authority"
    silent = isinstance(error, TimeoutError) or "timedout" in words
    return "S3 went silent" if silent else "S3 cannot be reached, or broke off"
