"""Which records bind the register, and what they say about it."""

import pytest

from tests.linearizability.history import binding, violations_in
from tests.linearizability.records import Outcome, Record, Request, Value
from tests.linearizability.terms import Terms

OLD, NEW = (Value(name, b"", {}) for name in ("old", "new"))


def record(at, site, method, outcome=Outcome.DONE, seen=None, **request):
    return Record("REST", site, 0, Request(method, "type", "key", **request), at, at + 1, outcome, seen)


def is_explained(*records):
    """Site `a` is the primary from 0 to 10, is then fenced until 20, and is the primary again from 30 to 40."""
    terms = Terms()
    for at, epoch, problems in ((0, 1, []), (10, 1, []), (20, 1, [{"code": "fenced"}]), (30, 3, []), (40, 3, [])):
        terms.note("a", {"role": "primary", "epoch": epoch, "problems": problems}, at, at)
        terms.note("b", {"role": "secondary", "epoch": epoch, "problems": []}, at, at)
    return not violations_in(binding([record(0, "a", "PUT", value=OLD), *records], terms))


@pytest.mark.parametrize(
    ("at", "site", "may_be_old", "may_be_missing"),
    [
        (5, "a", False, False),
        (5, "b", True, True),
        (9.5, "a", True, False),
        (15, "a", True, False),
        (25, "a", True, True),
        (29.5, "a", True, True),
        (35, "a", False, False),
    ],
)
def test_only_a_primarys_reads_must_be_current(at, site, may_be_old, may_be_missing):
    overwrite = record(2, "a", "PUT", value=NEW)
    assert is_explained(overwrite, record(at, site, "GET", seen="new"))
    assert is_explained(overwrite, record(at, site, "GET", seen="old")) == may_be_old
    assert is_explained(overwrite, record(at, site, "GET", Outcome.NOT_FOUND)) == may_be_missing


@pytest.mark.parametrize(
    ("outcome", "possible"),
    [
        (Outcome.DONE, {"new"}),
        (Outcome.LOST, {"old", "new"}),
        (Outcome.REFUSED, {"old"}),
        (Outcome.FAILED_CONDITION, set()),
    ],
)
def test_what_may_be_read_after_a_write_whose_condition_holds(outcome, possible):
    write = record(2, "b", "PUT", outcome, value=NEW, if_match=OLD)
    assert {name for name in ("old", "new") if is_explained(write, record(5, "a", "GET", seen=name))} == possible
