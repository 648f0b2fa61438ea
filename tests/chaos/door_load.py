"""Clients of a run that use every door. They judge nothing: what they are told goes into the ledger."""

from contextlib import suppress

import httpx

from tests.chaos import doors
from tests.chaos.additions import LFS_OBJECTS, REPOSITORY, VAULT
from tests.chaos.doors import LOST_ANSWER, outcome
from tests.chaos.ledger import Entry
from tests.chaos.load import S3_WRITER, WRITERS, hot_name, now, random_content, sha256_of

_RECENT = 5
_LOCKED_PATHS = 3


class _Client:
    def __init__(self, cluster, ledger, random):
        self._cluster, self._ledger, self._random = cluster, ledger, random

    def _ask(self, site, door, method, name, *content, **body):
        """The response, or else None if the request was not sent and False if its answer was lost."""
        process = self._random.choice(site.processes)
        try:
            request = door(process, self._cluster.keys, method, name, *content, **body)
            return request and process.http.send(request)
        except httpx.ConnectError:
            return None
        except LOST_ANSWER:
            return False

    def _write(self, site, entry, door, *request, **body):
        """Returns the entry with its answer, for the caller to record, or None if nothing was sent."""
        entry = entry._replace(site=site.name, at=now(), door=door.__name__)
        if (response := self._ask(site, door, *request, **body)) is None:
            return None
        return entry._replace(**outcome(response)) if response else entry

    def _read(self, door, name):
        site = self._random.choice(self._cluster.members)
        if response := self._ask(site, door, "GET", name):
            entry = Entry("read", name, None, sha256_of(response.content), site=site.name, at=now(), door=door.__name__)
            self._ledger.add(entry._replace(**outcome(response)))


class DoorReader(_Client):
    def step(self):
        name = hot_name(self._random, self._random.choice([*WRITERS, S3_WRITER]))
        is_public = name.startswith(f"{doors.PUBLIC}/")
        self._read(self._random.choice([doors.s3, doors.link, *[doors.public] * is_public]), name)


class Adder(_Client):
    """Writes each key once. Whenever it is told that a blob is replicated, it looks into the other sites' stores."""

    def __init__(self, home, *arguments):
        super().__init__(*arguments)
        self._home, self._added = home, []

    def step(self):
        if self._added and self._random.random() < 0.3:
            self._ask_for_status(self._random.choice(self._added[-_RECENT:]))
        else:
            self.add(self._random.choice([doors.rest, doors.batch, doors.link, doors.s3]), random_content(self._random))

    def add(self, door, content):
        primary, name = self._cluster.primary, f"{self._home}/{self._random.getrandbits(48):x}"
        site = self._random.choice(self._cluster.members) if door in (doors.link, doors.s3) else primary
        if not (entry := self._write(site, Entry("add", name, None, sha256_of(content)), door, "PUT", name, content)):
            return
        if door is doors.batch and entry.status == 200 and (head := self._ask(primary, doors.s3, "HEAD", name)):
            entry = entry._replace(id=head.headers.get("x-amz-version-id"))
        if entry.id:
            self._added.append(entry)
        is_replicated = entry.id and name.startswith(f"{VAULT}/")
        self._ledger.add(entry._replace(copies=self._copies(entry, primary)) if is_replicated else entry)

    def _ask_for_status(self, added):
        response = self._ask(primary := self._cluster.primary, doors.s3, "HEAD", added.name)
        if response and response.headers.get("x-amz-replication-status") == "COMPLETED":
            self._ledger.add(Entry("completed", added.name, 200, at=now(), copies=self._copies(added, primary)))

    def _copies(self, entry, primary):
        def has_it(site):
            with suppress(FileNotFoundError):
                path = site.store / entry.id[:4] / entry.id[4:7] / entry.id
                return sha256_of(path.read_bytes()) == entry.sha256
            return False

        return sum(has_it(site) for site in self._cluster.members if site is not primary)


class LfsPusher(_Client):
    """Uploads and downloads objects at any site. Some of its uploads do not hash to their names."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._names = []

    def step(self):
        if self._names and self._random.random() < 0.4:
            self._read(doors.lfs, self._random.choice(self._names[-_RECENT:]))
        else:
            self.push(spoilt=self._random.random() < 0.1)

    def push(self, spoilt):
        content = self._random.randbytes(16) + random_content(self._random)
        self._names.append(name := f"{LFS_OBJECTS}/{sha256_of(content)}")
        entry = Entry("spoilt", name, None) if spoilt else Entry("add", name, None, sha256_of(content))
        site = self._random.choice(self._cluster.members)
        if entry := self._write(site, entry, doors.lfs, "PUT", name, content[::-1] if spoilt else content):
            self._ledger.add(entry)


class LfsLocker(_Client):
    """Takes and releases file locks, each of which is a blob that holds its path."""

    def step(self):
        path = f"art/{self._random.randrange(_LOCKED_PATHS)}.psd"
        id = sha256_of(path.encode())
        action, route, body = self._random.choice(
            [("take_lock", "locks", {"path": path}), ("give_up_lock", f"locks/{id}/unlock", {})]
        )
        entry = Entry(action, f"lfs_lock/{REPOSITORY}/.locks/{id}", None, id)
        if entry := self._write(
            self._cluster.primary, entry, doors.lfs_call, "POST", f"{REPOSITORY}/{route}", json=body
        ):
            self._ledger.add(entry)
