"""A planned failover, as an operator would carry it out while other things go wrong."""

from contextlib import suppress

from tests.chaos.doors import LOST_ANSWER
from tests.chaos.load import now
from tests.support.waiting import eventually

_TIMEOUT = 90


def fail_over(cluster, random):
    """Nobody tells the old primary to follow: it has to do that by itself."""
    take_over(cluster, random, timeout=10)


def take_over(cluster, random, **how):
    old, new = cluster.pair
    insist(new, random, "POST", "promote", "not_ready", json=how)
    new.promoted_at = now()
    cluster.pair = new, old
    for follower in cluster.followers:
        insist(follower, random, "POST", "follow", "cannot_follow", json={"primary_url": new.public_url})


def insist(site, random, method, path, not_yet=None, done=None, **options):
    """Repeat a request until it succeeds. The error `not_yet` is waited out, and `done` counts as a success."""

    def succeeds():
        with suppress(*LOST_ANSWER):
            response = site.request(random, method, path, **options)
            if response.is_success or response.json()["code"] == done:
                return response
            if response.status_code not in (503, 507) and response.json()["code"] != not_yet:
                raise RuntimeError(f"{site.name} answers {path} with {response.text}")
            raise AssertionError(response.text)

    return eventually(succeeds, _TIMEOUT)
