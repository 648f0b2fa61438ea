"""Faults of a site's processes. Each returns once the site is in order again."""

import os
import signal
import time
from contextlib import contextmanager, suppress

import httpx

from tests.support.machine import descendants
from tests.support.waiting import eventually

# Shorter than the lease, longer than it, and longer than PostgreSQL lets a transaction idle.
_FREEZES = (0.3, 0.8, 1.5, 2.5, 3, 5.5)


def kill_service(site, random):
    _assert_alive(process := random.choice(site.processes))
    process.kill()
    time.sleep(random.uniform(0, 0.5))
    process.start()
    await_ready(site)


def freeze_service(site, random):
    with _frozen([random.choice(site.processes).process.pid]):
        time.sleep(random.choice(_FREEZES))
    await_ready(site)


def kill_database(site, random):
    """Whatever runs it has to start it again, and the site has to reconnect by itself."""
    postmaster = _postmaster(site)
    _signal([postmaster], signal.SIGSTOP)  # so that it forks no more
    _signal([*descendants(postmaster), postmaster], signal.SIGKILL)
    await_ready(site)


def freeze_database(site, random):
    with _frozen([postmaster := _postmaster(site)]), _frozen(descendants(postmaster)):
        time.sleep(random.choice(_FREEZES))
    await_ready(site)


FAULTS = (kill_service, freeze_service, kill_database, freeze_database)


def frozen(site):
    return _frozen([process.process.pid for process in site.processes])


def kill_all(site):
    for process in site.processes:
        _assert_alive(process)
        process.kill()


def start_all(site):
    for process in site.processes:
        process.start()
    await_ready(site)


def _postmaster(site):
    pid = int((site.database / "postgres/postmaster.pid").read_text().partition("\n")[0])
    assert pid in descendants(os.getpid()), f"process {pid} is not the database of {site.name}"
    return pid


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@contextmanager
def _frozen(pids):
    _signal(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(pids, signal.SIGCONT)


def _assert_alive(process):
    if (status := process.process.poll()) is not None:
        raise RuntimeError(f"{process.dir.name} ended by itself, with status {status}")


def await_ready(site):
    def ready(process):
        _assert_alive(process)
        with suppress(httpx.TransportError):
            return process.http.get(f"{process.url}/readyz").is_success

    eventually(lambda: all(map(ready, site.processes)), 60)
