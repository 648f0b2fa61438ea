"""What a history must hold to be worth checking. Each function returns what it lacks."""

from itertools import product

from tests.linearizability.records import Outcome

TYPES = ("plain", "versioned")
_DOORS = ("REST", "S3")
_CONDITIONAL = ("PUT If-Match", "PUT If-None-Match", "DELETE If-Match")
_VERDICTS = (Outcome.DONE, Outcome.FAILED_CONDITION)


def missing_requests(checked, terms):
    """Each kind of request and answer at each door, and acknowledged writes at each process and through a secondary."""
    wanted = {
        *product(_DOORS, ("GET", "HEAD", "PUT", "DELETE"), [Outcome.DONE]),
        *product(_DOORS, ["GET"], [Outcome.NOT_FOUND]),
        *product(_DOORS, _CONDITIONAL, _VERDICTS),
        *product(["S3"], ("COMPLETE If-Match", "COMPLETE If-None-Match"), _VERDICTS),
        *product(_DOORS, ["write at"], "ab", (0, 1)),
        *product(_DOORS, ["forwarded write"]),
        *product(_DOORS, ["lost answer"]),
    }
    found = {(each.door, each.request.kind, each.outcome) for each in checked}
    found |= {(each.door, "write at", each.site, each.process) for each in checked if each.is_acknowledged_write}
    found |= {(each.door, "forwarded write") for each in forwarded_writes(checked, terms)}
    found |= {(each.door, "lost answer") for each in checked if each.outcome == Outcome.LOST}
    return wanted - found


def missing_in_term(records, key, term):
    """In each type and through each door, a read of the key at the primary and an acknowledged write of it."""
    within = [each for each in records if each.request.key == key and term.lasts_through(each)]
    reads = [each for each in within if each.is_answered_read and term.covers(each)]
    found = {(each.request.type, each.door, "read") for each in reads}
    found |= {(each.request.type, each.door, "write") for each in within if each.is_acknowledged_write}
    return {*product(TYPES, _DOORS, ("read", "write"))} - found


def forwarded_writes(records, terms):
    written = [each for each in records if each.is_acknowledged_write]
    return [each for each in written if any(term.lasts_through(each) and each.site != term.site for term in terms)]
