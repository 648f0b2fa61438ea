"""The audit of a real run fails when the product breaks a promise."""

import pytest

from tests.chaos import run, sabotage
from tests.chaos.disasters import restore_primary
from tests.chaos.faults import Fault

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    ("name", "faults", "expected"),
    [
        ("yielding-locks", [], ["broken lock: Entry(action='lock'", "broken lock: Entry(action='delete_version'"]),
        ("dropped-versions", [], ["lost version", "the histories differ", "lost bytes of a version"]),
        ("careless-door", [], ["impossible answer: Entry(action='spoilt'", "should be absent: lfs_object/"]),
        ("obedient-locks", [Fault(restore_primary, "cluster")], ["a lock did not outlast the primary's restore"]),
        ("hasty-answers", [], ["replicated without a copy"]),
        ("silent-deletes", [], ["no event: 1 deletes of record/"]),
    ],
)
def test_the_audit_catches_a_sabotage(tmp_path, monkeypatch, name, faults, expected):
    monkeypatch.setattr(run, "_TIMEOUT", 12)  # most of these sites never settle
    violations = "\n".join(run.run(tmp_path, seed=1, wanted=faults, sabotage=sabotage.SABOTAGES[name]).violations)
    assert [what for what in expected if what not in violations] == []
