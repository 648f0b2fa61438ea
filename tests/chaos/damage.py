"""Faults of stored files. None takes a blob's last good copy."""

import hashlib
from contextlib import suppress
from pathlib import Path

import httpx

from tests.chaos.load import WRITERS
from tests.chaos.versions import VERSIONED
from tests.support.waiting import eventually


def flip_file(path, random):
    content = bytearray(path.read_bytes())
    content[random.randrange(len(content))] ^= 1 << random.randrange(8)
    _overwrite(path, content)


def truncate_file(path, random):
    content = path.read_bytes()
    _overwrite(path, content[: random.randrange(len(content))])


def _overwrite(path, content):
    if not isinstance(path, Path):
        return path.write_bytes(content)
    with path.open("rb+") as file:  # never makes a file that has just been purged
        file.write(content)
        return file.truncate()


def remove_file(path, random):
    path.unlink()


FAULTS = (flip_file, truncate_file, remove_file)


class Vandal:
    """Does one thing at a time, or two faults could each take one of a blob's copies."""

    def __init__(self, cluster):
        self._cluster = cluster

    def damage(self, role, fault, random):
        """Returns the site that it hit, and the blob's name."""
        return _insist(self._attempt, role, fault, random)

    def damage_version(self, role, fault, random):
        """Returns the site that it hit, and the version's id."""
        return _insist(self._attempt_on_version, role, fault, random)

    def _attempt(self, role, fault, random):
        primary, secondary = pair = self._cluster.pair
        site = primary if role == "primary" else secondary
        type, _, home = random.choice(WRITERS).partition("/")
        query = {"prefix": f"{home}/{random.choice(['hot', 'cold'])}", "state": "synced"}
        synced = secondary.json(f"registry/{type}", **query)["items"]
        if not (blobs := [blob for blob in synced if blob["size"] or fault is remove_file]):
            return None
        blob = random.choice(blobs)
        name = f"{type}/{blob['key']}"
        site.damaged.add(name)  # before the checks, so that no restore can slip in after them
        ours, theirs = primary.json(f"checksums/{name}"), secondary.json(f"registry/{name}")
        if not (ours["id"] == theirs["id"] == blob["id"] and ours["verified_at"] and theirs["state"] == "synced"):
            return None
        files = {each: _good_file(each, blob) for each in pair}
        if not all(files.values()):
            return None
        fault(files[site], random)
        return site, name

    def _attempt_on_version(self, role, fault, random):
        """Only on one with a compliance lock. Another could be deleted, and restored once its good copy is purged."""
        primary, secondary = pair = self._cluster.pair
        site = primary if role == "primary" else secondary
        listed = secondary.json(f"versions/{VERSIONED}")["items"]
        if not (versions := [each for each in listed if each["state"] == "version" and each["lock_mode"]]):
            return None
        version = random.choice(versions)
        files = {each: _good_file(each, version) for each in pair}
        if not all(files.values()):
            return None
        for each in pair:  # each must also know that it has a good copy
            query = {"version": version["id"], "local": True}
            each.http.head(f"blobs/{VERSIONED}/{version['key']}", params=query).raise_for_status()
        fault(files[site], random)
        return site, version["id"]


def _insist(attempt, *arguments):
    def succeeds():
        with suppress(httpx.HTTPError, FileNotFoundError):
            return attempt(*arguments)

    return eventually(succeeds, 60)


def _good_file(site, blob):
    match list(site.store.glob(f"????/???/{blob['id']}*")):
        case [path] if hashlib.sha256(path.read_bytes()).hexdigest() == blob["sha256"]:
            return path
    return None
