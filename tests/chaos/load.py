"""The clients of a run. They judge nothing: what they are told goes into the ledger."""

import hashlib
from datetime import UTC, datetime

import httpx

from tests.chaos.expiry import EXPIRING
from tests.chaos.ledger import Entry
from tests.support.sites import archive_of

WRITERS = ("upload/a", "upload/b", "job_artifact/c")
"""Each writer has a type and a prefix to itself."""
S3_WRITER = "upload/s3"
READERS = "readers"

_HOT_KEYS = 12
_LARGE = 4 * 2**20


def hot_name(random, writer):
    """Hot keys are changed and read all the time. Cold ones are written once, so only the sites can find damage."""
    return f"{writer}/hot/{random.randrange(_HOT_KEYS)}"


def now():
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def sha256_of(content):
    return hashlib.sha256(content).hexdigest()


def random_content(random):
    [(least, most)] = random.choices([(0, 0), (1, 4096), (4096, 300_000), (_LARGE + 1, _LARGE + 2**20)], [8, 70, 19, 3])
    return random.randbytes(random.randint(least, most))


class Writer:
    def __init__(self, home, cluster, ledger, random):
        self._home, self._cluster, self._ledger, self._random = home, cluster, ledger, random
        self._deleted, self._deleted_at = [], {}

    def step(self):
        [action] = self._random.choices([self._put, self._archive, self._delete, self._restore], [10, 1, 4, 3])
        action(self._cluster.primary)

    def _put(self, site):
        self.put(site, self._name(cold=0.15))

    def put(self, site, name):
        content = random_content(self._random)
        self._send(site, [Entry("put", name, None, sha256_of(content))], "PUT", f"blobs/{name}", content=content)

    def _archive(self, site):
        files = {self._name(cold=0.5): random_content(self._random) for _ in range(self._random.randint(2, 12))}
        entries = [Entry("member", name, None, sha256_of(content)) for name, content in files.items()]
        archive = archive_of({name.removeprefix(f"{self._home}/"): content for name, content in files.items()})
        type, _, prefix = self._home.partition("/")
        self._send(site, entries, "POST", f"blobs/{type}", params={"prefix": prefix}, content=archive)

    def _delete(self, site):
        self._deleted.append(name := self._name(cold=0))
        self._deleted_at[name] = now()
        self._send(site, [Entry("delete", name, None)], "DELETE", f"blobs/{name}")

    def _restore(self, site):
        name = self._random.choice(self._deleted[-6:] or [self._name(cold=0)])
        if name in site.damaged:
            return
        type, _, key = name.partition("/")
        request = {"type": type, "key": key}
        if name in self._deleted_at and self._deleted_at[name] <= site.promoted_at:
            # The site may never have held the last version, and would then bring back an older one.
            request["deleted_since"] = self._deleted_at[name]
        self._send(site, [Entry("restore", name, None)], "POST", "trash/restore", json=request)

    def _name(self, cold):
        if self._random.random() < cold:
            return f"{self._home}/cold/{self._random.getrandbits(48):x}"
        return hot_name(self._random, self._home)

    def _send(self, site, entries, method, path, **body):
        answer = {"at": now(), "site": site.name}
        try:
            response = site.request(self._random, method, path, self._cluster.tokens.get(self._home), **body)
            answer["status"] = response.status_code
            if response.is_error:
                answer |= {field: value for field, value in response.json().items() if field in ("code", "stored")}
            elif method == "PUT":
                answer["id"] = response.json()["id"]
        except httpx.ConnectError:
            return  # nothing was sent
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            pass
        self._ledger.add(*(entry._replace(**answer) for entry in entries))


class Reader:
    def __init__(self, site, cluster, ledger, random):
        self._site, self._token, self._ledger, self._random = site, cluster.tokens.get(READERS), ledger, random

    def step(self):
        self.read(hot_name(self._random, self._random.choice([*WRITERS, S3_WRITER])))

    def read(self, name, **query):
        try:
            response = self._site.request(self._random, "GET", f"blobs/{name}", self._token, params=query)
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            return  # a download may break off
        entry = Entry("read", name, response.status_code, sha256_of(response.content), site=self._site.name, at=now())
        code = response.json()["code"] if response.is_error else None
        self._ledger.add(entry._replace(etag=response.headers.get("etag", "").strip('"'), code=code))


class ExpiryWatcher:
    """Writes blobs that expire, and keeps asking every site for the latest."""

    def __init__(self, cluster, ledger, random):
        self._cluster, self._random, self._names = cluster, random, []
        self._writer = Writer(EXPIRING, cluster, ledger, random)
        self._readers = [Reader(site, cluster, ledger, random) for site in cluster.members]

    def step(self):
        if not self._names or self._random.random() < 0.2:
            self._names.append(f"{EXPIRING}/{len(self._names)}")
            self._writer.put(self._cluster.primary, self._names[-1])
        else:
            self._random.choice(self._readers).read(self._random.choice(self._names[-6:]), local="true")
