"""What the clients asked and were told, one JSON object a line. It is all that the audit knows of a run."""

import json
import threading
from collections.abc import Sequence
from typing import NamedTuple


class Entry(NamedTuple):
    # put, member (of an archive), delete, restore, read, s3_write or s3_delete;
    # with versioning also delete_version, lock, hold, release or rewind (a restore to a time);
    # add (to a new key), spoilt (an upload with the wrong bytes), completed (S3's status), take_lock or give_up_lock;
    # and around a restore of the primary, back_up, seal and roll_back
    action: str
    name: str  # TYPE/KEY, or a rewind's TYPE/PREFIX
    status: int | None  # None if the answer was lost
    sha256: str | None = None  # of the bytes that were sent, or received
    id: str | None = None  # of the blob that a put made, or the version that a request named
    etag: str | None = None  # what a read was said to be
    code: str | None = None  # of the error that a write was answered with
    stored: int = 0  # members of an archive that, by that error, were stored before it
    site: str = ""
    at: str = ""
    repeated: bool = False  # after an attempt in doubt, whose time it keeps
    until: str | None = None  # the end that a lock asked for
    as_of: str | None = None  # the time that a rewind asked for
    missing: Sequence[str] = ()  # the names that it left alone, because their bytes were purged
    door: str = ""
    copies: int | None = None  # at other sites, just after the answer had said that there is one


class Ledger:
    def __init__(self, path):
        self._path, self._lock = path, threading.Lock()
        path.touch()

    def add(self, *entries):
        with self._lock, self._path.open("a") as file:
            file.writelines(f"{json.dumps(entry._asdict())}\n" for entry in entries)

    def entries(self):
        with self._lock:
            return [Entry(**json.loads(line)) for line in self._path.read_text().splitlines()]
