"""Compares a ledger with the sites, through HTTP and their stores. It must share no code with the product."""

import hashlib
import json
import ssl
from collections import Counter, defaultdict
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode

from tests.chaos.additions import removed_by_restores, wrong_locks
from tests.chaos.expiry import expires
from tests.chaos.history import History
from tests.chaos.version_audit import histories_at, lost_bytes, wrong_histories, wrong_reads

_WHEN_ALL_IS_WELL = {
    "primary": ("count", "checksummed_count"),
    "secondary": ("count", "synced_count", "verified_count"),
}


class Selection(NamedTuple):
    include: tuple = ()
    exclude: tuple = ()

    def wants(self, name):
        def under(selectors):
            return any(f"{name}/".startswith(f"{selector}/") for selector in selectors)

        return (not self.include or under(self.include)) and not under(self.exclude)


class Subject(NamedTuple):
    """A process of a site, as the audit sees it."""

    name: str
    role: str
    port: int
    token: str
    store: Path
    log: Path
    ca_file: Path | None = None
    selection: Selection = Selection()
    member: str = ""
    restored_at: str = ""

    def _connect(self):
        if not self.ca_file:
            return HTTPConnection("127.0.0.1", self.port, timeout=30)
        context = ssl.create_default_context(cafile=self.ca_file)
        return HTTPSConnection("127.0.0.1", self.port, timeout=30, context=context)

    def get_each(self, paths, **query):
        """Over one connection, since a TLS handshake costs more than most downloads."""
        with closing(self._connect()) as connection:
            for path in paths:
                headers = {"Authorization": f"Bearer {self.token}"}
                connection.request("GET", f"/api/v1/{quote(path)}?{urlencode(query)}", headers=headers)
                response = connection.getresponse()
                yield response.status, response.read()

    def json(self, path, **query):
        [(status, body)] = self.get_each([path], **query)
        if status != 200:
            raise HTTPException(f"{self.name} answers {path} with {status}: {body!r}")
        return json.loads(body)

    def listing(self, route):
        """The items of every type."""
        for type in self.json("status")["types"]:
            page = self.json(f"{route}/{type}")
            yield from page["items"]
            while page["next_cursor"]:
                page = self.json(f"{route}/{type}", cursor=page["next_cursor"])
                yield from page["items"]

    def events(self):
        page = self.json("events")
        yield from page["items"]
        while page["has_more"]:
            page = self.json("events", cursor=page["next_cursor"])
            yield from page["items"]

    def blobs(self):
        return {_name(blob): blob for blob in self.listing("blobs")}

    def walk(self):
        """The checksum and size of each file, by the id in its name."""
        files = defaultdict(set)
        for path in self.store.glob("????/???/*"):
            with suppress(FileNotFoundError):
                content = path.read_bytes()
                files[path.name.partition(".")[0]].add((hashlib.sha256(content).hexdigest(), len(content)))
        return files


def audit(entries, *sites):
    """Every violation. A download of a damaged copy would heal it, so downloads wait until all else is in order."""
    history = History(entries)
    final = [*history.violations, *(violation for site in sites for violation in _tracebacks(site))]
    try:
        return final + (unsettled(entries, *sites) or [v for site in sites for v in _downloads(site, history)])
    except (OSError, HTTPException) as error:
        return [*final, f"no answer: {error!r}"]


def unsettled(entries, primary, *others):
    """The violations that time may still cure. Looking for them changes nothing at any site."""
    history, violations, sites = History(entries), [], (primary, *others)
    files = {store: site.walk() for store, site in {site.store: site for site in sites}.items()}
    try:
        blobs = {site: site.blobs() for site in sites}
        histories = {site: histories_at(site) for site in sites}
        kept = {site: _with_versions(blobs[site], histories[site]) for site in sites}
        for site in sites:
            held = files[site.store]
            wanted = [blob for blob in kept[site] if site.selection.wants(_name(blob))]
            found = [
                *_keys(blobs[site], history),
                *_differences(blobs[primary], blobs[site]),
                *wrong_histories(histories[site], history.versions),
                *_differences(histories[primary], histories[site], "histories"),
                *_copies(wanted, held),
                *lost_bytes(site, history.versions, held),
                *wrong_locks(site, entries, [item for items in histories[site].values() for item in items], held),
                *removed_by_restores(site, entries, held),
                *_unrecorded(site, entries),
                *_excluded(site, entries, kept[site], held),
                *_status(site, kept[site], wanted, held),
                *_leftovers(site),
                *_unpurged(site, entries, kept[primary], held),
            ]
            violations += [f"{site.name}: {violation}" for violation in found]
    except (OSError, HTTPException) as error:
        return [f"no answer: {error!r}"]
    return violations


def _name(blob):
    return f"{blob['type']}/{blob['key']}"


def _with_versions(blobs, histories):
    return [*blobs.values(), *(item for items in histories.values() for item in items if item["state"] != "live")]


def _differences(ours, theirs, what="sites"):
    return [f"the {what} differ: {name}" for name in sorted(ours | theirs) if ours.get(name) != theirs.get(name)]


def _excluded(site, entries, blobs, files):
    names = {entry.id: entry.name for entry in entries} | {blob["id"]: _name(blob) for blob in blobs}
    for id in sorted(names.keys() & files.keys()):
        if not site.selection.wants(names[id]):
            yield f"excluded file: {id} of {names[id]}"


def _unpurged(site, entries, blobs, files):
    """Of a secondary, only expired blobs are asked: a worker that wakes after a purge may leave a file there.

    A restored site keeps the files that its backup did not know, so only later blobs are asked there.
    """
    older = {entry.id for entry in entries if entry.at < site.restored_at}
    made = {entry.id for entry in entries if site.role == "primary" or expires(entry.name)}
    deleted = made - older - {blob["id"] for blob in blobs}
    return [f"file not purged: {id}" for id in sorted(deleted & files.keys())]


def _unrecorded(site, entries):
    events = {event["id"]: event for event in site.events() if event.get("key")}.values()
    created = {event["blob_id"] for event in events if event["event"] == "blob.created"}
    for entry in entries:
        if (entry.action, entry.status) == ("put", 201) and entry.id and entry.id not in created:
            yield f"no event: {entry}"
    deletes = Counter(entry.name for entry in entries if (entry.action, entry.status) == ("delete", 204))
    recorded = Counter(_name(event) for event in events if event["event"] == "blob.deleted")
    yield from (f"no event: {count} deletes of {name}" for name, count in (deletes - recorded).items())


def _keys(blobs, history):
    for name in sorted(history.names() | blobs.keys()):
        found = blobs[name]["sha256"] if name in blobs else None
        if found not in (allowed := history.allowed(name)):
            what = "lost write" if found is None else "should be absent" if allowed == {None} else "wrong version"
            yield f"{what}: {name} is {found}, not one of {allowed}"


def _is_intact(blob, files):
    return files.get(blob["id"]) == {(blob["sha256"], blob["size"])}


def _copies(blobs, files):
    for blob in blobs:
        if not _is_intact(blob, files):
            yield f"{'damaged' if blob['id'] in files else 'missing'} file: {blob['id']} of {_name(blob)}"


def _status(site, blobs, wanted, files):
    status = site.json("status")
    if status["role"] != site.role:
        yield f"wrong role: {status['role']}"
        return
    if not status["healthy"]:
        yield f"unhealthy: {status['problems']}"
    for secondary in (status, *status.get("secondaries", ())):
        if secondary["role"] == "secondary" and not (secondary["in_sync"] and secondary["healthy"]):
            yield f"out of sync: {secondary['name']} {secondary['problems']}"
    for type, counts in status["types"].items():
        sizes = [blob["size"] for blob in wanted if blob["type"] == type and _is_intact(blob, files)]
        walked = {"bytes": sum(sizes)} | dict.fromkeys(_WHEN_ALL_IS_WELL[site.role], len(sizes))
        if site.role == "secondary":
            excluded = (blob for blob in blobs if not site.selection.wants(_name(blob)))
            walked["excluded_count"] = sum(blob["type"] == type for blob in excluded)
        if (reported := {field: counts[field] for field in walked}) != walked:
            yield f"wrong counts: {type} has {reported}, but its files make {walked}"


def _leftovers(site):
    yield from (f"temporary file: {path}" for path in (site.store / "tmp").rglob("*") if path.is_file())
    yield from (f"still in the trash: {blob['id']} of {blob['key']}" for blob in site.listing("trash"))


def _tracebacks(site):
    if count := site.log.read_text().count("Traceback"):
        yield f"{site.name}: traceback: {count} in {site.log}"


def _downloads(site, history):
    blobs, names = site.blobs(), sorted(history.names())
    answers = site.get_each([f"blobs/{name}" for name in names], local="true")
    for name, (status, body) in zip(names, answers, strict=True):
        found = (status, hashlib.sha256(body).hexdigest() if status == 200 else None)
        if name in blobs and not site.selection.wants(name):
            expected = (503, None)
        else:
            expected = (200, blobs[name]["sha256"]) if name in blobs else (404, None)
        if found != expected:
            yield f"{site.name}: wrong download: {name} gives {found}"
    yield from (f"{site.name}: {violation}" for violation in wrong_reads(site, history.versions))
