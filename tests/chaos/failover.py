"""A planned failover, as an operator would carry it out while other things go wrong."""

from contextlib import suppress

import httpx

from tests.chaos.load import now
from tests.support.waiting import eventually

_TIMEOUT = 90


def fail_over(cluster, random):
    """Nobody tells the old primary to follow: it has to do that by itself."""
    old, new = cluster.pair
    _insist(new, random, "promote", "not_ready", timeout=10)
    new.promoted_at = now()
    cluster.pair = new, old
    for follower in cluster.followers:
        _insist(follower, random, "follow", "cannot_follow", primary_url=new.public_url)


def _insist(site, random, command, not_yet, **body):
    """Both commands are safe to repeat."""

    def done():
        with suppress(httpx.NetworkError, httpx.RemoteProtocolError):
            response = site.request(random, "POST", command, json=body)
            if not (response.is_success or response.status_code == 503 or response.json()["code"] == not_yet):
                raise RuntimeError(f"{site.name} answers {command} with {response.text}")
            assert response.is_success, response.text
            return True

    eventually(done, _TIMEOUT)
