"""The part of the audit that compares a site's versions, locks and past with what the ledger says of them."""

import hashlib
from collections import defaultdict
from datetime import datetime

from tests.chaos.versions import VERSIONED, Version, is_versioned

_TIMES_READ = 12


def histories_at(site):
    """Each key's live blob and versions, newest first."""
    histories = defaultdict(list)
    for item in site.listing("versions"):
        histories[f"{item['type']}/{item['key']}"].append(item)
    return dict(histories)


def wrong_histories(histories, versions):
    kept = versions.kept()
    for name in sorted(kept.keys() | filter(is_versioned, histories)):
        expected = {version.id: version for version in kept.get(name, ())}
        found = {item["id"]: _as_version(item) for item in histories.get(name, ())}
        yield from (f"version should be absent: {id} of {name}" for id in sorted(found.keys() - expected.keys()))
        for id, version in expected.items():
            if id not in found:
                yield f"lost version: {id} of {name}"
            elif found[id] != version:
                yield f"wrong lock or checksum: {name} has {found[id]}, not {version}"
        if found.keys() == expected.keys() and list(found) != list(expected):
            yield f"wrong order of versions: {name} has {list(found)}, not {list(expected)}"


def lost_bytes(site, versions, files):
    """Goes by the ledger and the store alone, whatever the site lists."""
    for name, version in _wanted(site, versions):
        if {sha256 for sha256, _ in files.get(version.id, ())} != {version.sha256}:
            yield f"lost bytes of a {'locked ' if version.is_locked else ''}version: {version.id} of {name}"


def wrong_reads(site, versions):
    """Download every version, and read the type as it was at some times from the whole run."""
    for name, version in _wanted(site, versions):
        yield from _wrong_download(site, name, version, version=version.id)
    times, kept = list(versions.past), {version.id for _, version in _wanted(site, versions)}
    for time in times[:: -(len(times) // _TIMES_READ + 1)]:
        then = versions.past[time]
        expected = {name: (version.id, version.sha256) for name, version in then.items()}
        listed = site.json(f"blobs/{VERSIONED}", as_of=time)["items"]
        if (found := {f"{VERSIONED}/{blob['key']}": (blob["id"], blob["sha256"]) for blob in listed}) != expected:
            yield f"wrong past: at {time} it has {found}, not {expected}"
        for name, version in then.items():
            if version.id in kept:
                yield from _wrong_download(site, name, version, as_of=time)


def _as_version(item):
    """A lock of another mode counts as none."""
    until = datetime.fromisoformat(item["retain_until"]) if item["lock_mode"] == "compliance" else None
    return Version(item["id"], item["sha256"], until, item["legal_hold"])


def _wanted(site, versions):
    return [(name, each) for name, kept in versions.kept().items() if site.selection.wants(name) for each in kept]


def _wrong_download(site, name, expected, **query):
    [(status, body)] = site.get_each([f"blobs/{name}"], local="true", **query)
    if (found := (status, hashlib.sha256(body).hexdigest())) != (200, expected.sha256):
        yield f"wrong download: {name} with {query} gives {found}"
