"""Choosing faults, and inflicting them two at a time."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from tests.chaos import damage, disasters, disks, network, processes
from tests.chaos.failover import fail_over
from tests.chaos.load import now
from tests.chaos.slow_clients import stall_clients


class Fault(NamedTuple):
    action: Callable
    target: str

    def __str__(self):
        return f"{self.target} {self.action.__name__.replace('_', ' ')}"


FAILOVER = Fault(fail_over, "cluster")
_FAILOVER_EVERY = 10


def kinds_for(cluster):
    actions = (*processes.FAULTS, *damage.FAULTS, stall_clients, *[disks.fill_disk] * cluster.has_small_disks)
    kinds = [Fault(action, role) for role in ("primary", "secondary") for action in actions]
    kinds.append(Fault(disasters.force_promotion, "cluster"))
    if not cluster.has_expiry:  # a restore puts that off for a week
        kinds += [Fault(action, "cluster") for action in disasters.RESTORES]
    if cluster.proxies:
        kinds += [Fault(action, "proxy") for action in network.FAULTS]
    if cluster.followers:
        kinds += [Fault(action, "follower") for action in processes.FAULTS]
    return kinds


def plan(random, count, kinds):
    """Dealt like cards, so that every kind comes once before any comes twice. Failovers go in between."""
    faults = []
    while len(faults) < count:
        faults += random.sample(kinds, len(kinds))
    for place in range(min(2, count - 1), count, _FAILOVER_EVERY):
        faults.insert(place, FAILOVER)
    return faults[:count]


class Inflicter:
    def __init__(self, cluster, crowd, ledger, log):
        self._cluster, self._crowd, self._ledger, self._log = cluster, crowd, ledger, log
        self._vandal = damage.Vandal(cluster)
        self._locks = defaultdict(threading.Lock, {site.name: site.lock for site in cluster.members})

    def inflict(self, faults, random):
        """On return everything is running and unfrozen."""
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(self._inflict, faults, [Random(random.random()) for _ in faults]))

    def _inflict(self, fault, random):
        if fault.action in (*processes.FAULTS, disks.fill_disk):
            site = self._site(fault.target, random)
            with self._alone(site.name, fault):
                fault.action(site, random)
                time.sleep(random.uniform(0, 1))  # so that the next fault often finds work in flight
        elif fault.action in damage.FAULTS:
            with self._alone("files", fault):
                site, name = self._vandal.damage(fault.target, fault.action, random)
                self._note(f"{fault} hit {name} at {site.name}")
                if "/hot/" in name:
                    self._crowd.readers[site].read(name)  # before it is healed or overwritten
                site, id = self._vandal.damage_version(fault.target, fault.action, random)
                self._note(f"{fault} hit the version {id} at {site.name}")
        elif fault.action in network.FAULTS:
            with self._alone("proxies", fault):
                network.spoil(self._cluster.proxies, fault.action, random)
        elif fault.action is stall_clients:
            with self._alone("clients", fault):
                stall_clients(self._site(fault.target, random), random)
        elif fault.action in disasters.FAULTS:
            with self._alone("roles", fault):
                fault.action(self._cluster, self._crowd, self._ledger, random)
        else:
            with self._alone("roles", fault):
                fault.action(self._cluster, random)

    def _site(self, role, random):
        return random.choice(self._cluster.followers) if role == "follower" else getattr(self._cluster, role)

    @contextmanager
    def _alone(self, victim, fault):
        with self._locks[victim]:
            self._note(f"{fault} begins ({victim})")
            yield
            self._note(f"{fault} ends")

    def _note(self, text):
        with self._log.open("a") as file:
            print(now(), text, file=file)
