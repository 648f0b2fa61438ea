"""A client of a run that makes versions, locks them, tries to break the locks, and restores its prefix to a time."""

from datetime import UTC, datetime, timedelta

import httpx

from tests.chaos.history import is_in_doubt, is_refused
from tests.chaos.ledger import Entry
from tests.chaos.load import now, random_content, sha256_of
from tests.chaos.versions import VERSIONED
from tests.support.waiting import eventually

_PREFIX = "v"
VERSION_WRITER = f"{VERSIONED}/{_PREFIX}"

_KEYS = 4
_RECENT = 8
_TIMEOUT = 120


class VersionWriter:
    def __init__(self, cluster, ledger, random):
        self._cluster, self._ledger, self._random = cluster, ledger, random
        self._token = cluster.tokens.get(VERSION_WRITER)
        self._made, self._locked, self._held, self._times = [], [], [], []

    def begin(self):
        """Do everything once, so that even the shortest run has versions, locks and attempts to break them."""
        name = f"{VERSION_WRITER}/1"
        locked, held, _, deleted = (self._put(name) for _ in range(4))
        self._lock(locked)
        self._shorten(locked)
        self._delete_version(locked)
        self._hold(held)
        self._delete_version(held)
        self._release(held)
        self._delete_version(deleted)
        self._delete(name)
        self._rewind(self._times[2])

    def step(self):
        names = [f"{VERSION_WRITER}/{number}" for number in range(_KEYS)]
        recent, held = self._made[-_RECENT:], self._held[-_RECENT:]
        weights, steps = zip(
            (10, (self._put, names)),
            (2, (self._delete, names)),
            (4, (self._delete_version, recent)),
            (2, (self._lock, recent)),
            (1, (self._hold, recent)),
            (1, (self._release, held)),
            (2, (self._delete_version, self._locked + held)),
            (1, (self._shorten, self._locked)),
            (2, (self._rewind, self._times[-_RECENT:])),  # often to a version that is in the trash
            (1, (self._rewind, self._times)),
            strict=True,
        )
        [(action, targets)] = self._random.choices(steps, weights)
        action(self._random.choice(targets))

    def _put(self, name):
        content = self._random.randbytes(16) + random_content(self._random)
        entry = Entry("put", name, None, sha256_of(content))
        if (entry := self._send(entry, "PUT", f"blobs/{name}", self._token, content=content)).id:
            self._made.append(entry)
        return entry

    def _delete(self, name):
        self._send(Entry("delete", name, None), "DELETE", f"blobs/{name}", self._token)

    def _delete_version(self, version):
        """As an admin, who can do the most against a lock."""
        entry = Entry("delete_version", version.name, None, id=version.id)
        self._send(entry, "DELETE", f"blobs/{version.name}", params={"version": version.id, "bypass_governance": True})

    def _lock(self, version):
        if self._retain(version, timedelta(days=2), self._token).status == 200:
            self._locked.append(version)

    def _shorten(self, version):
        self._retain(version, timedelta(days=1), bypass_governance=True)

    def _retain(self, version, duration, token=None, **more):
        until = (datetime.now(UTC) + duration).isoformat(timespec="seconds")
        return self._change_lock("lock", version, token, mode="compliance", until=until, **more)

    def _hold(self, version):
        if self._change_lock("hold", version, self._token, legal_hold=True).status == 200:
            self._held.append(version)

    def _release(self, version):
        self._change_lock("release", version, legal_hold=False)

    def _change_lock(self, action, version, token=None, **change):
        entry = Entry(action, version.name, None, id=version.id, until=change.get("until"))
        request = {"type": VERSIONED, "key": version.name.partition("/")[2], "version": version.id, **change}
        return self._send(entry, "POST", "locks", token, json=request)

    def _rewind(self, time):
        request = {"type": VERSIONED, "prefix": _PREFIX, "as_of": time}
        self._send(
            Entry("rewind", VERSION_WRITER, None, as_of=time), "POST", "trash/restore", self._token, json=request
        )

    def _send(self, entry, *request, **options):
        """Repeat a request that is in doubt until it is answered, as each of them allows. Returns the last attempt."""
        entry = entry._replace(at=now())

        def settled():
            nonlocal entry
            if not (attempt := self._attempt(entry, *request, **options)):
                return None if entry.repeated else entry
            self._ledger.add(attempt)
            if is_in_doubt(attempt):
                entry = entry._replace(repeated=True)
                return None
            if is_refused(attempt):
                return None if entry.repeated else attempt
            self._times.append(attempt.at)
            return attempt

        return eventually(settled, _TIMEOUT)

    def _attempt(self, entry, *request, **options):
        """The entry with its answer, or None if nothing was sent."""
        site = self._cluster.primary
        entry = entry._replace(site=site.name)
        try:
            response = site.request(self._random, *request, **options)
        except httpx.ConnectError:
            return None
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            return entry
        entry = entry._replace(status=response.status_code)
        if response.is_error:
            return entry._replace(code=response.json().get("code"))
        if entry.action == "put":
            return entry._replace(id=response.json()["id"])
        if entry.action == "rewind":
            return entry._replace(missing=[f"{VERSIONED}/{key}" for key in response.json()["missing"]])
        return entry
