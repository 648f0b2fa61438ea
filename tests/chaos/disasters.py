"""Faults that can lose writes, each with the operator's steps from the manual.

Clients that only add keys go on throughout. Those that change keys are held back, unless only a secondary is hit.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx

from tests.chaos import processes
from tests.chaos.additions import SEALED
from tests.chaos.failover import insist, take_over
from tests.chaos.ledger import Entry
from tests.chaos.load import now, sha256_of
from tests.support.waiting import eventually

_TIMEOUT = 120


def force_promotion(cluster, crowd, _, random):
    """The secondary misses the last writes. The old primary is killed, or else runs on until it is fenced."""
    old, new = cluster.pair
    with crowd.without(crowd.changers):
        _recover(cluster, crowd, random)
        with old.lock:
            is_killed = random.random() < 0.6
            with new.lock, processes.frozen(new):
                time.sleep(random.uniform(0.3, 1))
                if is_killed:
                    processes.kill_all(old)
            take_over(cluster, random, force=True)
            time.sleep(random.uniform(0, 0.5))
            if is_killed:
                processes.start_all(old)
        insist(old, random, "POST", "follow", "cannot_follow", json={"primary_url": new.public_url})
        _recover(cluster, crowd, random)


def restore_primary(cluster, crowd, ledger, random):
    """It also forgets a compliance lock, and then lets an admin delete that blob."""
    site = cluster.primary
    with crowd.without(crowd.changers):
        content = random.randbytes(100)
        name = f"{SEALED}/{content[:6].hex()}"
        blob = insist(site, random, "PUT", f"blobs/{name}", content=content).json()
        ledger.add(Entry("back_up", "", None, site=site.name, at=now()))
        backup = _back_up(site, cluster, crowd, random)
        _lock_everywhere(blob, cluster, random)
        ledger.add(Entry("seal", name, 200, sha256_of(content), blob["id"], site=site.name, at=now()))
        with site.lock:
            _restore(site, backup, random)
            ledger.add(Entry("roll_back", "", None, site=site.name, at=now()))
            processes.start_all(site)
        insist(site, random, "DELETE", f"blobs/{name}", done="not_found", params={"version": blob["id"]})
        _recover(cluster, crowd, random)


def restore_secondary(cluster, crowd, _, random):
    """It needs no operator."""
    site = cluster.secondary
    with crowd.without(crowd.changers):
        backup = _back_up(site, cluster, crowd, random)
    with site.lock:
        _restore(site, backup, random)
        processes.start_all(site)


RESTORES = (restore_primary, restore_secondary)
FAULTS = (force_promotion, *RESTORES)


def _back_up(site, cluster, crowd, random):
    """With an empty trash, since a restored site keeps what the backup has there for a week."""
    _recover(cluster, crowd, random)
    _until(lambda: not any(site.json(f"trash/{type}")["items"] for type in site.json("status")["types"]))
    with site.lock:
        _run(site, "backup", "create", file := site.processes[0].log.with_suffix(".zip"))
    return file


def _restore(site, backup, random):
    time.sleep(random.uniform(0.5, 2))
    processes.kill_all(site)
    _run(site, "backup", "restore", backup, "--force")
    site.restored_at = now()


def _run(site, *arguments):
    result = site.processes[0].run_here(*arguments)
    assert result.returncode == 0, result.stderr


def _lock_everywhere(blob, cluster, random):
    until = (datetime.now(UTC) + timedelta(days=2)).isoformat()
    lock = {"type": SEALED, "key": blob["key"], "mode": "compliance", "until": until}
    insist(cluster.primary, random, "POST", "locks", json=lock)
    _until(lambda: cluster.secondary.json(f"stat/{SEALED}/{blob['key']}")["lock_mode"])


def _recover(cluster, crowd, random):
    """Return what is stranded, until every secondary is in sync. The changers must be held back already."""

    def is_in_sync(site):
        status = site.json("status", refresh=True)
        if {"stranded", "lock_overridden"} & {problem["code"] for problem in status["problems"]}:
            site.request(random, "POST", "stranded/return", json={})
        assert status["role"] == "secondary" and status["in_sync"] and status["healthy"], status
        return True

    with crowd.without(crowd.adders):
        _until(lambda: all(map(is_in_sync, cluster.members[1:])))


def _until(condition):
    def holds():
        with suppress(httpx.HTTPError):
            return condition()

    eventually(holds, _TIMEOUT)
