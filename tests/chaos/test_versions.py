"""Proof that the audit notices what it should of versions and locks."""

from types import SimpleNamespace

import pytest

from tests.chaos.audit import Selection
from tests.chaos.history import History
from tests.chaos.ledger import Entry
from tests.chaos.version_audit import lost_bytes
from tests.chaos.versions import VERSIONED

KEY = f"{VERSIONED}/key"
SOONER, LATER = "2100-01-01T00:00:00+00:00", "2200-01-01T00:00:00+00:00"


def step(action, status, id=None, **more):
    return Entry(action, KEY, status, id, id, **more)


def after_two_puts(*steps):
    """Each step's time is its number, from 0."""
    steps = (step("put", 201, "a"), step("put", 200, "b"), *steps)
    return History([entry._replace(at=str(time)) for time, entry in enumerate(steps)])


@pytest.mark.parametrize(
    ("steps", "kept", "live"),
    [
        ([step("delete", 204)], "ba", None),
        ([step("delete_version", 204, "b")], "a", "a"),
        ([step("delete", 204), step("put", 201, "c"), step("delete_version", 204, "c")], "ba", None),
        ([step("delete_version", None, "b"), step("delete_version", 404, "b", repeated=True)], "a", "a"),
        ([step("delete_version", 409, "b", code="not_primary")], "ba", "b"),
        ([step("hold", 200, "a"), step("release", 200, "a"), step("delete_version", 204, "a")], "b", "b"),
        ([step("rewind", 200, as_of="0")], "ba", None),
        ([step("delete_version", 204, "a"), step("rewind", 200, as_of="1")], "ab", "a"),
        ([step("delete_version", 204, "a"), step("rewind", 200, as_of="1", missing=[KEY])], "b", "b"),
    ],
)
def test_the_answers_allow_one_history(steps, kept, live):
    history = after_two_puts(*steps)
    assert [version.id for version in history.versions.kept()[KEY]] == list(kept)
    assert (history.allowed(KEY), history.violations) == ({live}, [])


@pytest.mark.parametrize(
    ("steps", "what"),
    [
        ([step("lock", 200, "a", until=LATER), step("lock", 200, "a", until=SOONER)], "broken lock"),
        ([step("lock", 200, "a", until=LATER), step("delete_version", 204, "a")], "broken lock"),
        ([step("hold", 200, "a"), step("delete_version", 404, "a", repeated=True)], "broken lock"),
        ([step("delete_version", 404, "a")], "impossible answer"),
        ([step("delete_version", 403, "a", code="locked")], "impossible answer"),
        ([step("rewind", 200, as_of="1", missing=[KEY])], "impossible answer"),
    ],
)
def test_an_answer_that_contradicts_a_version_or_its_lock_is_a_violation(steps, what):
    [violation] = after_two_puts(*steps).violations
    assert violation.startswith(what)


@pytest.mark.parametrize("files", [{}, {"a": {("other", 1)}}])
def test_locked_bytes_must_be_at_each_site_that_wants_them(files):
    versions, files = after_two_puts(step("hold", 200, "a")).versions, files | {"b": {("b", 1)}}
    whole, partial = SimpleNamespace(selection=Selection()), SimpleNamespace(selection=Selection(exclude=(KEY,)))
    assert list(lost_bytes(whole, versions, files)) == [f"lost bytes of a locked version: a of {KEY}"]
    assert list(lost_bytes(partial, versions, files)) == []
