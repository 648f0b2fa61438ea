"""The clients of a run, each in a thread of its own, and holding some of them back."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from random import Random

from tests.chaos import doors
from tests.chaos.additions import ONCE, VAULT
from tests.chaos.door_load import Adder, DoorReader, LfsLocker, LfsPusher
from tests.chaos.load import WRITERS, ExpiryWatcher, Reader, Writer
from tests.chaos.s3_load import S3Writer
from tests.chaos.version_load import VersionWriter

_PAUSE = 0.03  # for each process, between one client's requests, which leaves the sites time for their own work


class Crowd:
    def __init__(self, cluster, ledger, random):
        def client(kind, *first):
            return kind(*first, cluster, ledger, Random(random.random()))

        self.readers = {site: client(Reader, site) for site in cluster.members}
        self._s3, self._versions, self._lfs = client(S3Writer), client(VersionWriter), client(LfsPusher)
        self._vault = client(Adder, VAULT)
        self.changers = [*(client(Writer, home) for home in WRITERS), self._s3, self._versions, client(LfsLocker)]
        """They overwrite and delete. The audit knows their keys' exact history, which a disaster would change."""
        self._expiry = [client(ExpiryWatcher)] if cluster.has_expiry else []
        self.changers += self._expiry
        self.adders = [client(Adder, ONCE), self._vault, self._lfs]
        everyone = [*self.changers, *self.adders, *self.readers.values(), client(DoorReader)]
        self._turns = {each: threading.Lock() for each in everyone}
        self._pause = _PAUSE * len(cluster.subjects())

    def begin(self):
        """Do the rarer things once, so that even the shortest run has them."""
        self._versions.begin()
        for watcher in self._expiry:
            watcher.step()
        self._lfs.push(spoilt=True)
        for door in (doors.rest, doors.batch, doors.link, doors.s3):
            self._vault.add(door, door.__name__.encode() * 2**19)

    @contextmanager
    def running(self):
        stop = threading.Event()

        def keep_going(client):
            while not stop.wait(self._pause):
                with self._turns[client]:
                    client.step()

        with closing(self._s3), ThreadPoolExecutor(len(self._turns)) as threads:
            results = threads.map(keep_going, self._turns)
            try:
                yield
            finally:
                stop.set()
                list(results)

    @contextmanager
    def without(self, clients):
        """They finish their requests, and send no more until the block ends."""
        with ExitStack() as stack:
            for client in clients:
                stack.enter_context(self._turns[client])
            yield
