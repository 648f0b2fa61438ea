"""One run: load and faults, a quiet phase, the audit.

The seed fixes the faults and each client's choices. How they interleave is up to the machine.
"""

import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from random import Random

from tests.chaos import deployments, faults
from tests.chaos.audit import audit, unsettled
from tests.chaos.expiry import EXPIRING
from tests.chaos.ledger import Ledger
from tests.chaos.load import WRITERS, ExpiryWatcher, Reader, Writer
from tests.chaos.s3_load import S3Writer
from tests.chaos.version_load import VersionWriter
from tests.support.waiting import eventually

_PAUSE = 0.01  # for each process, between one client's requests, which leaves the sites time for their own work
_TIMEOUT = 60


@dataclass
class Result:
    faults: list = field(default_factory=list)
    entries: list = field(default_factory=list)
    violations: list = field(default_factory=list)
    quiet_seconds: float = 0


def run(folder, seed, fault_count, sabotage=None, s3=None, deployment=deployments.plain):
    result, ledger = Result(), Ledger(folder / "ledger.jsonl")
    try:
        with deployment(folder, s3, sabotage) as cluster:
            result.faults = _storm(cluster, ledger, Random(seed), fault_count, folder / "faults.log")
            result.quiet_seconds = _quiet_phase(cluster.subjects(), ledger.entries())
            result.violations = audit(ledger.entries(), *cluster.subjects())
    except Exception:  # such as a site that ended by itself, or that logged a traceback as it stopped
        (folder / "error.log").write_text(traceback.format_exc())
        result.violations.append(f"the run raised an error: see {folder / 'error.log'}")
    result.entries = ledger.entries()
    return result


def _storm(cluster, ledger, random, fault_count, log):
    planned = faults.plan(random, fault_count, faults.kinds_for(cluster))
    writers = [Writer(home, cluster, ledger, Random(random.random())) for home in WRITERS]
    readers = {site: Reader(site, cluster, ledger, Random(random.random())) for site in cluster.members}
    if EXPIRING in cluster.primary.processes[0].status()["types"]:
        writers.append(ExpiryWatcher(cluster, ledger, Random(random.random())))
    pause = _PAUSE * len(cluster.subjects())
    s3_writer = S3Writer(cluster, ledger, Random(random.random()))
    version_writer = VersionWriter(cluster, ledger, Random(random.random()))
    version_writer.begin()
    with closing(s3_writer), _running([*writers, s3_writer, version_writer, *readers.values()], pause):
        faults.Inflicter(cluster, readers, log).inflict(planned, random)
    return planned


@contextmanager
def _running(clients, pause):
    stop = threading.Event()

    def keep_going(client):
        while not stop.wait(pause):
            client.step()

    with ThreadPoolExecutor(len(clients)) as threads:
        results = threads.map(keep_going, clients)
        try:
            yield
        finally:
            stop.set()
            list(results)


def _quiet_phase(subjects, entries):
    """Only watches: no restart, no SQL, no command and no download. Returns how long the sites needed."""
    began = time.monotonic()
    with suppress(AssertionError):  # the audit says what is wrong
        eventually(lambda: not unsettled(entries, *subjects), _TIMEOUT)
    return time.monotonic() - began
