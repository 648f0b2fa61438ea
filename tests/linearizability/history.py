"""What the records say about each key's register, and whether that can be true."""

from collections import defaultdict

from tests.linearizability.checker import (
    ABSENT,
    ANYTHING,
    NEVER,
    UNCHANGED,
    Operation,
    find_violation,
    none_of,
    one_of,
)
from tests.linearizability.records import Outcome


def binding(records, terms):
    """The records that a register must explain: the reads that must be current, and every write that was not refused.

    A write's 412 or 404 counts whichever site gave it. A refused write is left out, so nothing explains its effect.
    """

    def binds(record):
        if record.request.is_read:
            return record.is_answered_read and terms.must_be_current(record)
        return record.outcome != Outcome.REFUSED

    return [*filter(binds, records)]


def by_key(records):
    found = defaultdict(list)
    for record in records:
        found[f"{record.request.type}/{record.request.key}"].append(record)
    return found


def violations_in(records):
    """A description for each key whose records no register explains."""
    verdicts = {key: find_violation([*map(_operation_of, some)]) for key, some in by_key(records).items()}
    return [_describe(key, violation) for key, violation in verdicts.items() if violation]


def _operation_of(record):
    returned = NEVER if record.outcome == Outcome.LOST else record.returned
    return Operation(record.called, returned, _found_by(record), _left_by(record), str(record))


def _found_by(record):
    request = record.request
    if record.outcome == Outcome.NOT_FOUND:
        return one_of(ABSENT)
    if request.is_read:
        return one_of(record.seen)
    if record.outcome == Outcome.FAILED_CONDITION:
        if request.if_match:
            return none_of(request.if_match.name)
        return none_of(ABSENT) if request.if_none_match else one_of()
    if request.if_match and (record.door, request.method) == ("S3", "DELETE"):
        return one_of(request.if_match.name, ABSENT)  # in S3, deleting a key without an object always succeeds
    if request.if_match:
        return one_of(request.if_match.name)
    if request.if_none_match or record.was_free:
        return one_of(ABSENT)
    return ANYTHING if record.was_free is None else none_of(ABSENT)


def _left_by(record):
    request = record.request
    if request.is_read or record.outcome not in (Outcome.DONE, Outcome.LOST):
        return UNCHANGED
    return request.value.name if request.value else ABSENT


def _describe(key, violation):
    lines = [f"{key}: nothing explains {violation.stuck.label}", f"It holds {violation.value} after the best order:"]
    return "\n    ".join([*lines, *(operation.label for operation in violation.order[-8:])])
