"""`serve --workers`, on the embedded PostgreSQL."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from geoblob.host.children import stop
from tests.support.machine import GEOBLOB, descendants, is_running
from tests.support.waiting import eventually


@contextmanager
def with_workers(site):
    """The tests' forked processes may have no children of this kind."""
    site.program = GEOBLOB
    try:
        yield site.start("--workers", "2")
    finally:
        stop(site.process, signal.SIGTERM)


def workers_of(site):
    listing = subprocess.run(
        ["ps", "-o", "pid=,comm=", "--ppid", str(site.process.pid)], capture_output=True, text=True
    )
    return {int(line.split()[0]) for line in listing.stdout.splitlines() if "postgres" not in line}


@pytest.mark.long
def test_workers_share_a_port_and_their_counters_are_replaced_and_end_with_the_site(sites):
    with with_workers(sites.new("primary", database_url=None)) as site:
        first, second = eventually(lambda: site.log.read_text().count("serving") == 2 and workers_of(site))
        for paused in (first, second):
            os.kill(paused, signal.SIGSTOP)
            eventually(lambda paused=paused: "T" in subprocess.getoutput(f"ps -o stat= -p {paused}"))
            with site.http_with(site.token) as http:
                assert http.post("links", json={"type": "upload", "key": "a"}).is_success
                metrics = http.get(f"{site.url}/metrics").text
            os.kill(paused, signal.SIGCONT)
        assert re.findall(r"^geoblob_http_requests_total.*POST.* (.*)", metrics, re.MULTILINE) == ["2.0"]

        os.kill(first, signal.SIGKILL)
        eventually(lambda: site.log.read_text().count("serving") == 3)
        assert (len(workers := workers_of(site)), second in workers) == (2, True)
        assert httpx.get(f"{site.url}/readyz", trust_env=False).is_success
        everything = descendants(site.process.pid)
    assert (site.process.returncode, any(map(is_running, everything))) == (0, False)


@pytest.mark.long
def test_a_pair_of_workers_replicates_fails_over_and_dies_with_its_parent(sites):
    primary, secondary = pair = sites.unstarted_pair()
    with with_workers(primary), with_workers(secondary):
        primary.client.put("upload", "before", b"1")
        pair.settle()
        secondary.client.promote()
        for site in pair:
            eventually(lambda site=site: site.log.read_text().count("serving") == 4)
        secondary.client.put("upload", "after", b"2")
        secondary.client.wait_until_verified(30)
        assert primary.contents() == {"before": b"1", "after": b"2"}
        workers = workers_of(primary)
        primary.kill()
        eventually(lambda: not any(map(is_running, workers)))


@pytest.mark.long
def test_a_wrong_setting_is_reported_once(sites):
    (site := sites.new("secondary")).program = GEOBLOB
    assert site.launch("--workers", "3").process.wait(60) == 2
    assert site.log.read_text().count("needs --site-token") == 1
