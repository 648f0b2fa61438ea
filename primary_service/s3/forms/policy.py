"""A form's policy: what its signer allows it to hold."""

import base64
import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from shared.s3.errors import S3Error
from shared.s3.signatures.common import require_unexpired

_NEED_NO_CONDITION = re.compile(r"policy|signature|awsaccesskeyid|x-amz-signature|x-ignore-.*|x-amz-checksum-.*")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")


def enforce(policy: str, fields: Mapping[str, str], largest: int) -> tuple[int, int]:
    """Raise unless the policy holds now and covers every field. Returns the least and the most bytes that it allows."""
    expiration, conditions = _parse(policy)
    require_unexpired(expiration.timestamp())
    covered, smallest = set(), 0
    for condition in conditions:
        match condition:
            case [str(kind), int() | str() as low, int() | str() as high] if kind.lower() == "content-length-range":
                smallest, largest = max(smallest, _size(low)), min(largest, _size(high))
            case [str(kind), str(name), str(value)] if kind.lower() in ("eq", "starts-with") and name.startswith("$"):
                covered.add(_require(fields, name[1:], value, is_prefix=kind.lower() != "eq"))
            case dict() if condition and all(isinstance(value, str | int) for value in condition.values()):
                covered.update(_require(fields, name, str(value), is_prefix=False) for name, value in condition.items())
            case _:
                raise S3Error("InvalidPolicyDocument", "One of the policy's conditions is not valid.")
    if extra := [name for name in fields if name not in covered and not _NEED_NO_CONDITION.fullmatch(name)]:
        raise S3Error("AccessDenied", f"The policy has no condition on the field {extra[0][:80]}.")
    return smallest, largest


def _parse(policy: str) -> tuple[datetime, list[Any]]:
    try:
        match json.loads(base64.b64decode(policy)):
            case {"expiration": str(time), "conditions": list(conditions)} if _TIME.fullmatch(time):
                return datetime.fromisoformat(time), conditions
    except (ValueError, RecursionError):
        pass
    detail = "The policy must be JSON in base64, with `conditions` and an `expiration` like 2030-01-31T12:00:00Z."
    raise S3Error("InvalidPolicyDocument", detail)


def _require(fields: Mapping[str, str], name: str, value: str, *, is_prefix: bool) -> str:
    given = fields.get(name := name.lower(), "")
    # A browser takes the last of several content types.
    each = [part.strip() for part in given.split(",")] if name == "content-type" else [given]
    if not (all(part.startswith(value) for part in each) if is_prefix else given == value):
        raise S3Error("AccessDenied", f"The field {name[:80]} does not meet the policy's condition.")
    return name


def _size(value: int | str) -> int:
    if not re.fullmatch("[0-9]{1,18}", str(value)):
        raise S3Error("InvalidPolicyDocument", "content-length-range needs two sizes that are not negative.")
    return int(value)
