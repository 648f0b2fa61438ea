"""One run: two sites of two processes each, and clients that go on through planned failovers."""

from typing import NamedTuple

from tests.linearizability.clients import Clients
from tests.linearizability.coverage import TYPES, missing_in_term, missing_requests
from tests.linearizability.history import binding
from tests.linearizability.records import Record
from tests.linearizability.terms import Term
from tests.support.sites import start_all
from tests.support.waiting import eventually

_RECORDS_A_STEP = 100


class Run(NamedTuple):
    records: list[Record]
    checked: list[Record]
    terms: list[Term]


def run(sites, failovers, sabotage=None, old_primary_waits=False, spare_steps=40):
    """With `old_primary_waits`, the clients go on for a while before that site is told to follow.

    At the end they go on for up to `spare_steps`, while chance has left some kind of request out.
    """
    processes = _start(sites, sabotage)
    primary, secondary = processes.values()
    clients = Clients(processes, _prepare(primary[0], secondary[0]), TYPES)
    with clients.running():
        _step(clients, epoch=1)
        primary[1].kill()  # which loses the answers that it owes
        primary[1].start()
        for epoch in range(1, failovers + 1):
            clients.key = f"failover-{epoch}"  # each lost answer doubles the search, so no key is used for long
            _step(clients, epoch)
            assert secondary[0].client.promote().promoted
            primary, secondary = secondary, primary
            if old_primary_waits:
                _step(clients, epoch + 1)
                secondary[0].client.follow(primary[0].url)
            _await_roles(primary, secondary)
            if not old_primary_waits:
                _step(clients, epoch + 1)
        for number in range(spare_steps):
            clients.key = f"last-{number}"
            _step(clients, failovers + 1)
            if not missing_requests(binding(clients.records, clients.terms), clients.terms):
                break
    return Run(clients.records, binding(clients.records, clients.terms), [*clients.terms])


def _step(clients, epoch):
    """Let the clients go on for a number of requests, and until they have used their key in this epoch."""
    least = len(clients.records) + _RECORDS_A_STEP

    def has_been_used():
        terms = [term for term in clients.terms if term.epoch == epoch]
        return terms and not missing_in_term(clients.records, clients.key, terms[0])

    clients.go_on_until(lambda: len(clients.records) >= least and has_been_used())


def _start(sites, sabotage):
    """Each site's second process forwards REST's writes too. The first refuses them at a secondary."""
    processes = {}
    for name, first in zip("ab", sites.unstarted_pair(), strict=True):
        first.settings["public_url"] = first.url
        processes[name] = [first, second := sites.another_process_of(first)]
        second.settings["forward_writes"] = True
        first.sabotage = second.sabotage = sabotage
    for one_of_each_site in zip(*processes.values(), strict=True):
        start_all(*one_of_each_site)
    return processes


def _prepare(primary, secondary):
    """Add the types, and return a token that works at both sites."""
    for type in TYPES:
        primary.http.put(f"types/{type}", json={"versioning": type == "versioned"}).raise_for_status()
    token = primary.client.add_token("clients", "write", s3=True)
    with secondary.http_with(token.token) as http:
        eventually(lambda: all(http.get(f"blobs/{type}").is_success for type in TYPES))
    return token


def _await_roles(primary, secondary):
    eventually(lambda: [each.role_now() for each in (*primary, *secondary)] == 2 * ["primary"] + 2 * ["secondary"])
