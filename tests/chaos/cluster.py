"""The sites of a run, and which of them is the primary."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

from tests.chaos.audit import Selection, Subject


@dataclass(eq=False)
class PairedSite:
    """A site. It keeps its name when its role changes."""

    name: str
    processes: list
    database: Path  # the folder that holds `postgres/`
    selection: Selection = field(default_factory=Selection)
    promoted_at: str = ""
    damaged: set = field(default_factory=set)
    """Keys that are not to be restored here: once deleted, their good copy is another site's to purge."""
    restored_at: str = ""
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Held by the fault that is stopping or starting its processes."""

    @property
    def http(self):
        return self.processes[0].http

    @property
    def store(self):
        return self.processes[0].store

    @property
    def public_url(self):
        return self.processes[0].settings["public_url"]

    def json(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def request(self, random, method, path, token=None, **options):
        """To any of its processes. Outwaits every freeze: a write that was given up could commit after the next."""
        process = random.choice(self.processes)
        headers = {"Authorization": f"Bearer {token or process.token}"}
        return process.http.request(method, path, headers=headers, timeout=60, **options)


@dataclass
class Cluster:
    pair: tuple
    """The primary, then the secondary that can take over."""
    followers: list = field(default_factory=list)
    """Secondaries that hold only a part, and so never take over."""
    proxies: list = field(default_factory=list)
    tokens: dict = field(default_factory=dict)
    """By the client that is to use it. Other clients are admins."""
    keys: object = None
    """A token and its S3 keys, which work at every site."""
    has_expiry: bool = False
    has_small_disks: bool = False

    @property
    def primary(self):
        return self.pair[0]

    @property
    def secondary(self):
        return self.pair[1]

    @property
    def members(self):
        return [*self.pair, *self.followers]

    def subjects(self):
        """One for each process, the primary's first."""
        return [
            Subject(
                f"{role} {process.dir.name}",
                role,
                process.port,
                process.token,
                process.store,
                process.log,
                process.settings.get("ca_file"),
                member.selection,
                member.name,
                member.restored_at,
            )
            for member in self.members
            for role in ["primary" if member is self.primary else "secondary"]
            for process in member.processes
        ]
