"""One run: load and faults, a quiet phase, the audit.

The seed fixes the faults and each client's choices. How they interleave is up to the machine.
"""

import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from tests.chaos import deployments, faults
from tests.chaos.audit import audit, unsettled
from tests.chaos.crowd import Crowd
from tests.chaos.ledger import Ledger
from tests.support.waiting import eventually

_TIMEOUT = 60


@dataclass
class Result:
    faults: list = field(default_factory=list)
    entries: list = field(default_factory=list)
    violations: list = field(default_factory=list)
    quiet_seconds: float = 0


def run(folder, seed, wanted, sabotage=None, s3=None, deployment=deployments.plain):
    """`wanted` is a list of faults, or how many the seed is to choose."""
    result, ledger = Result(), Ledger(folder / "ledger.jsonl")
    try:
        with deployment(folder, s3, sabotage) as cluster:
            result.faults = _storm(cluster, ledger, Random(seed), wanted, folder / "faults.log")
            result.quiet_seconds = _quiet_phase(cluster.subjects(), ledger.entries())
            result.violations = audit(ledger.entries(), *cluster.subjects()) or _own_audit(cluster)
    except Exception:  # such as a site that ended by itself, or that logged a traceback as it stopped
        (folder / "error.log").write_text(traceback.format_exc())
        result.violations.append(f"the run raised an error: see {folder / 'error.log'}")
    result.entries = ledger.entries()
    return result


def _storm(cluster, ledger, random, wanted, log):
    planned = faults.plan(random, wanted, faults.kinds_for(cluster)) if isinstance(wanted, int) else wanted
    crowd = Crowd(cluster, ledger, random)
    crowd.begin()
    with crowd.running():
        faults.Inflicter(cluster, crowd, ledger, log).inflict(planned, random)
    return planned


def _quiet_phase(subjects, entries):
    """Only watches: no restart, no SQL, no command and no download. Returns how long the sites needed."""
    began = time.monotonic()
    with suppress(AssertionError):  # the audit says what is wrong
        eventually(lambda: not unsettled(entries, *subjects), _TIMEOUT)
    return time.monotonic() - began


def _own_audit(cluster):
    """The product's audit must pass where ours has."""
    result = cluster.primary.http.post("audits", json={}, timeout=_TIMEOUT).raise_for_status().json()
    return [] if result["agree"] else [f"geoblob's own audit fails: {result}"]
