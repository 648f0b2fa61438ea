"""A pair of the real 0.1.0 is upgraded one site after the other, while clients write and read.

`pytest -s` shows the counts.
"""

import itertools
import json
import os
import random
import subprocess
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import httpx
import pytest

from shared.wire.replication import SMALL_BLOB
from tests.support.machine import write_tree
from tests.support.sites import assert_settled
from tests.support.waiting import eventually

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]
SEED_SIZE = 2**18  # far more than the small downloads that a stop or an overwrite can interrupt
WRITES = ("put", "overwrite", "delete", "push")


class Load:
    """Each writer has keys of its own and repeats a write until it is acknowledged, so their contents are known."""

    def __init__(self, pair, old_geoblob, folder):
        self.live = {}
        self.sent = defaultdict(list)  # every content of each key
        self._ever_deleted, self._happened = set(), []
        self._pair, self._old_geoblob, self._folder = pair, old_geoblob, folder
        self._stop, self._abandon, self._clients = threading.Event(), threading.Event(), []

    @property
    def counts(self):
        return Counter(self._happened[:])

    def seed(self):
        for number, size in enumerate([SMALL_BLOB + 1, *5 * [SEED_SIZE]]):
            self._put(f"seed/{number}", size)
        self._pair.settle()

    @contextmanager
    def running(self):
        clients = [partial(self._write, "first"), partial(self._write, "second"), self._push]
        clients += [partial(self._read, site, [*self.live]) for site in self._pair]
        with ThreadPoolExecutor(len(clients)) as threads:
            self._clients = [threads.submit(client) for client in clients]
            try:
                yield
                self._stop.set()
                for client in self._clients:
                    client.result(60)
            finally:
                self._stop.set()
                self._abandon.set()

    def await_more(self, *kinds):
        """Wait until each of these has happened twice more, so that one has begun after now."""
        before = self.counts

        def have_happened():
            if ended := [client for client in self._clients if client.done()]:
                raise RuntimeError("a client has failed") from ended[0].exception()
            return all((self.counts - before)[kind] >= 2 for kind in kinds)

        eventually(have_happened, 90)

    def _write(self, name):
        keys = []
        for number in itertools.takewhile(lambda _: not self._stop.wait(0.05), itertools.count()):
            kind = ("put", "put", "overwrite", "delete")[number % 4]
            if kind == "put":
                keys.append(f"{name}/{number}")
                self._put(keys[-1])
            elif kind == "overwrite":
                self._put(random.choice(keys))
            else:
                self._ever_deleted.add(key := keys.pop(random.randrange(len(keys))))
                self._send("DELETE", key)
                del self.live[key]
            self._happened.append(kind)

    def _put(self, key, size=None):
        self._send("PUT", key, content := self._new_content(key, size))
        self.live[key] = content

    def _new_content(self, key, size=None):
        self.sent[key].append(content := random.randbytes(size or random.randrange(16, 2000)))
        return content

    def _send(self, method, key, content=None):
        for attempt in itertools.count():
            with suppress(httpx.TransportError):
                response = self._pair.primary.http.request(method, f"blobs/upload/{key}", content=content)
                if response.is_success or (attempt and (method, response.status_code) == ("DELETE", 404)):
                    return
                assert response.status_code == 503, response.text
            self._happened.append("repeated write")
            assert not self._abandon.wait(0.1)

    def _push(self):
        """Mirror a folder with 0.1.0's command. Each round adds five files, changes one and removes one."""
        primary = self._pair.primary
        command = [self._old_geoblob, "push", self._folder / "pushed", "upload/pushed", "--delete"]
        environment = os.environ | {"GEOBLOB_URL": primary.url, "GEOBLOB_TOKEN": primary.token}
        for number in itertools.takewhile(lambda _: not self._stop.is_set(), itertools.count()):
            keys = ["pushed/changing", *(f"pushed/{number}/{name}" for name in "abcde")]
            write_tree(self._folder, files := {key: self._new_content(key) for key in keys})
            self._ever_deleted.add(removed := f"pushed/{number - 1}/a")
            (self._folder / removed).unlink(missing_ok=True)
            while (result := subprocess.run(command, env=environment, capture_output=True, timeout=90)).returncode:
                assert primary.url.encode() in result.stderr, result.stderr  # it gives up on a site that is down
                self._happened.append("repeated push")
                assert not self._abandon.is_set()
            self.live.update(files)
            self.live.pop(removed, None)
            self._happened.append("push")

    def _read(self, site, seeds):
        """Only a site that is stopping may fail to serve a seed. A secondary may lag for the other keys."""
        while not self._stop.wait(0.05):
            key = random.choice(seeds if random.random() < 0.2 else [*self.live])
            try:
                response = site.http.get(f"blobs/upload/{key}")
            except httpx.TransportError:
                continue
            if response.is_success:
                assert response.content in self.sent[key], key
                self._happened.append(f"read at the {site.role}")
            elif response.status_code == 404:
                assert key in self._ever_deleted or (site.role == "secondary" and key not in seeds), key
            else:
                assert response.status_code == 503, response.text
                assert key not in seeds or response.json()["code"] == "shutting_down", response.text


def verified_files(secondary):
    """A download makes a new file, so a copy that keeps its inode and time was not downloaded again."""
    blobs = secondary.http.get("registry/upload?verification_state=succeeded&limit=10000").raise_for_status().json()
    ids = {blob["id"] for blob in blobs["items"]}
    return {path: identity_of(path) for path in secondary.blob_files() if path.name in ids}


def identity_of(path):
    return (status := path.stat()).st_ino, status.st_mtime_ns


def trash_of(site):
    """The key and the content of each blob in it."""
    blobs = list(site.client.trash("upload"))
    return [(blob.key, b"".join(site.client.stream_from_trash("upload", blob.id))) for blob in blobs]


def await_replication(pair, load):
    """Wait until the secondary has verified a blob that is written after now, amid every kind of request."""
    load.await_more(*WRITES, "read at the primary", "read at the secondary")
    pair.primary.http.put(f"blobs/job_artifact/{os.urandom(8).hex()}?wait=1").raise_for_status()


@pytest.mark.parametrize("order", [("primary", "secondary"), ("secondary", "primary")], ids="-then-".join)
def test_a_pair_is_upgraded_under_load_and_loses_nothing(pair_with, released, tmp_path, order):
    primary, secondary = pair = pair_with(released, released)
    load = Load(pair, released, tmp_path / "files")
    load.seed()
    verified = {}
    with load.running():
        for role in order:
            await_replication(pair, load)
            verified = verified_files(secondary) | verified
            (site := getattr(pair, role)).stop()
            if site is primary:
                load.await_more("repeated write", "read at the secondary")
            else:
                load.await_more(*WRITES, "read at the primary")
            site.program = None
            site.start()
        await_replication(pair, load)

    assert_settled(primary, secondary)
    assert primary.contents() == secondary.contents() == load.live
    pair.assert_same_blobs()
    gone = [(key, content) for key, sent in load.sent.items() for content in sent if content != load.live.get(key)]
    assert sorted(trash_of(primary)) == sorted(gone)
    copied_trash = trash_of(secondary)
    assert {*copied_trash} <= {*gone}  # it never gets one that was replaced too soon

    count, size = len(load.live), sum(map(len, load.live.values()))
    for site, names in ((primary, ["checksummed_count"]), (secondary, ["synced_count", "verified_count"])):
        counts = {name: value for name, value in site.counts().items() if value and name.endswith(("count", "bytes"))}
        assert counts == dict.fromkeys(["count", *names], count) | {"bytes": size}

    assert len(verified) > 20
    assert {path: identity_of(path) for path in verified} == verified
    held, downloaded = size + sum(len(content) for _, content in copied_trash), secondary.status()["downloaded_bytes"]
    assert abs(downloaded - held) < SEED_SIZE

    result = primary.run("audit", "--reverify", "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    assert [site["types"]["upload"]["count"] for site in json.loads(result.stdout)["sites"]] == [count, count]
    print(f"\n{dict(load.counts)}\n{count} live, {len(gone)} in the trash, {len(verified)} verified before a restart")
    print(f"{downloaded} bytes downloaded, {held} held")
