"""Signature Version 4: in a header, a query or a form, and over the chunks of a body."""

import hashlib
import hmac
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import product
from typing import NamedTuple
from urllib.parse import quote

from shared.s3.call import Call, ChunkCheck
from shared.s3.errors import S3Error
from shared.s3.signatures.common import (
    MAX_SKEW,
    Signature,
    require_among,
    require_recent,
    require_unexpired,
    spellings_of_path,
)
from shared.web.conditions import http_date

ALGORITHM = "AWS4-HMAC-SHA256"
UNSIGNED = "UNSIGNED-PAYLOAD"
PAYLOAD_HEADER = "x-amz-content-sha256"

_EMPTY = hashlib.sha256().hexdigest()
_LONGEST_LIFE = 7 * 86_400
_TIME = "%Y%m%dT%H%M%SZ"
_CREDENTIAL = re.compile(r"([^/]*)/([0-9]{8}/[ -.0-~]*/s3/aws4_request)")
_SPACES = re.compile("[ \\t]+")
_REMOVED_BY_PROXIES = {"expect": "100-continue", "transfer-encoding": "chunked"}


class _Claim(NamedTuple):
    credential: str
    signed_at: datetime
    signed_headers: str
    signature: str
    payload_hashes: list[str]


def in_header(call: Call, credentials: str) -> Signature:
    fields = dict(field.strip().partition("=")[::2] for field in credentials.split(","))
    if not fields.keys() >= {"Credential", "SignedHeaders", "Signature"}:
        raise S3Error("AuthorizationHeaderMalformed", "Authorization needs Credential, SignedHeaders and Signature.")
    headers = call.sent_headers
    signed_at = require_recent(_time_in(headers.get("x-amz-date", headers.get("date", ""))))
    if call.has_body and PAYLOAD_HEADER not in headers:
        raise S3Error("InvalidRequest", f"A request with a body needs {PAYLOAD_HEADER}: its SHA-256, or {UNSIGNED}.")
    payload = [headers.get(PAYLOAD_HEADER, _EMPTY)]
    claim = _Claim(fields["Credential"], signed_at, fields["SignedHeaders"], fields["Signature"], payload)
    return _over_request(call, claim, "AuthorizationHeaderMalformed")


def in_query(call: Call) -> Signature:
    algorithm, credential, date, life, signed_headers, signature = (
        call.query.get(f"X-Amz-{name}", "")
        for name in ("Algorithm", "Credential", "Date", "Expires", "SignedHeaders", "Signature")
    )
    signed_at = _time_in(date)
    if algorithm != ALGORITHM or not (signed_at and signature and re.fullmatch("-?[0-9]{1,12}", life)):
        raise S3Error("AuthorizationQueryParametersError", "One of the X-Amz-* parameters is missing or malformed.")
    if int(life) > _LONGEST_LIFE:
        raise S3Error("AuthorizationQueryParametersError", f"X-Amz-Expires may be at most {_LONGEST_LIFE} seconds.")
    if signed_at - datetime.now(UTC) > MAX_SKEW:
        raise S3Error("AccessDenied", "Request is not valid yet. Check the clock of whatever signed it.")
    require_unexpired(signed_at.timestamp() + int(life))
    payloads = [UNSIGNED, *filter(None, [call.headers.get(PAYLOAD_HEADER)])]
    return _over_request(
        call, _Claim(credential, signed_at, signed_headers, signature, payloads), "AuthorizationQueryParametersError"
    )


def in_form(credential: str, policy: str, signature: str) -> Signature:
    access_key_id, scope = _split(credential, "InvalidArgument")
    return Signature(access_key_id, lambda secret: require_among(signature, [_sign(_key(secret, scope), policy)]))


def _over_request(call: Call, claim: _Claim, if_malformed: str) -> Signature:
    access_key_id, scope = _split(claim.credential, if_malformed)
    time = claim.signed_at.astimezone(UTC).strftime(_TIME)
    if scope[:8] != time[:8]:
        raise S3Error(if_malformed, "The credential's date is not that of the request.")
    names = claim.signed_headers.split(";")
    must_be_signed = {"host", *(name for name in call.sent_headers if name.startswith("x-amz-"))} - {PAYLOAD_HEADER}
    if unsigned := must_be_signed.difference(names):
        raise S3Error("AccessDenied", f"The header {min(unsigned)} is not among the signed ones.")

    def verify(secret: str) -> None:
        key = _key(secret, scope)
        spellings = product(spellings_of_path(call), _queries(call), _headers(call, names), claim.payload_hashes)
        requests = ("\n".join([call.method, *parts, claim.signed_headers, payload]) for *parts, payload in spellings)
        hashes = (hashlib.sha256(request.encode("latin-1", "replace")).hexdigest() for request in requests)
        require_among(claim.signature, (_sign(key, f"{ALGORITHM}\n{time}\n{scope}\n{hash}") for hash in hashes))
        call.check_chunk = _chain(key, f"{time}\n{scope}", claim.signature)

    return Signature(access_key_id, verify)


def _chain(key: bytes, time_and_scope: str, previous: str) -> ChunkCheck:
    """Each piece's signature covers the one before it, so none can be dropped or moved."""

    def check(kind: str, sha256: str, signature: str) -> None:
        nonlocal previous
        hashes = f"{_EMPTY}\n{sha256}" if kind == "PAYLOAD" else sha256
        require_among(signature, [_sign(key, f"{ALGORITHM}-{kind}\n{time_and_scope}\n{previous}\n{hashes}")])
        previous = signature

    return check


def _queries(call: Call) -> set[str]:
    """As the standard sorts and escapes it, and as it was sent, which is what curl signed before version 8."""
    signed = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in call.parameters)
    return {"&".join(f"{name}={value}" for name, value in signed if name != "X-Amz-Signature"), call.head.query}


def _headers(call: Call, names: list[str]) -> set[str]:
    """With each run of spaces as one, and as they were sent, which is what fog signs."""
    known = _REMOVED_BY_PROXIES | call.sent_headers
    lines = "".join(f"{name}:{known.get(name, '')}\n" for name in names)
    return {_SPACES.sub(" ", lines), lines}


def _split(credential: str, if_malformed: str) -> tuple[str, str]:
    if not (match := _CREDENTIAL.fullmatch(credential)):
        raise S3Error(if_malformed, "The credential must look like KEY/YYYYMMDD/REGION/s3/aws4_request.")
    return match[1], match[2]


@lru_cache
def _key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def _sign(key: bytes, text: str) -> str:
    return hmac.new(key, text.encode(), "sha256").hexdigest()


def _time_in(text: str) -> datetime | None:
    with suppress(ValueError):
        if re.fullmatch("[0-9]{8}T[0-9]{6}Z", text):
            return datetime.fromisoformat(text)
    return http_date(text)
