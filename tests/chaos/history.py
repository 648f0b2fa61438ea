"""What a ledger allows each key to hold. A key has one writer, so its writes are in the order of the ledger."""

from collections import defaultdict
from typing import NamedTuple

from tests.chaos.additions import VAULT, early_claims, forgettable
from tests.chaos.expiry import early_expiries, expires
from tests.chaos.versions import Versions, is_versioned

# The answer was lost, the upload stalled, or the database went away, perhaps just after the commit.
_IN_DOUBT = (None, 408, 503)
_REFUSALS = ((409, "not_primary"), (503, "failover_in_progress"), (507, "store_full"), (507, "InsufficientStorage"))
_REFUSALS += ((503, "not_primary"), (429, "failover_in_progress"))  # as Git LFS says it
# A failover ends a multipart upload, and a body that stalls or is cut is S3's 400.
_REFUSALS += ((404, "NoSuchUpload"), (400, "RequestTimeout"), (400, "IncompleteBody"))
NOTES = ("completed", "back_up", "seal", "roll_back")
_UPLOADS = ("put", "member", "s3_write", "add")


def is_refused(entry):
    return (entry.status, entry.code) in _REFUSALS and not entry.stored


def is_in_doubt(entry):
    """An archive may be refused after some of its members, and a write may wait for its copy in vain."""
    if entry.status == 504:
        return entry.name.startswith(f"{VAULT}/")
    return not is_refused(entry) and (entry.status in _IN_DOUBT or (entry.status, entry.code) in _REFUSALS)


class State(NamedTuple):
    sha256: str | None = None  # of the key's live blob, or else of the one that was deleted last
    live: bool = False


class History:
    def __init__(self, entries):
        answered = (entry for entry in entries if not (is_refused(entry) or is_in_doubt(entry)))
        self.versions = Versions(entry for entry in answered if is_versioned(entry.name))
        self.violations = [*early_expiries(entries), *early_claims(entries), *self.versions.violations]
        self._states = defaultdict(lambda: {State()})
        self._sent = {(entry.name, entry.sha256) for entry in entries if entry.action in _UPLOADS}
        for entry in entries:
            if not is_versioned(entry.name) and entry.action not in NOTES:
                (self._read if entry.action == "read" else self._write)(entry)
        for entry in forgettable(entries):
            self._states[entry.name].add(State())
        live = self.versions.live()
        for name in self.versions.kept():
            self._states[name] = {State(live[name].sha256, live=True) if name in live else State()}

    def names(self):
        return set(self._states)

    def allowed(self, name):
        """Checksums, and None if the key may be absent in the end."""
        if expires(name):
            return {None}
        return {state.sha256 if state.live else None for state in self._states.get(name, {State()})}

    def _write(self, entry):
        before = self._states[entry.name]
        if is_refused(entry):
            after = before
        elif is_in_doubt(entry):
            after = before | {_applied(entry, state) for state in before}
        elif not (after := {new for state in before if (new := _answered(entry, state))}):
            self.violations.append(f"impossible answer: {entry} after {before}")
            after = before | {_applied(entry, state) for state in before}
        self._states[entry.name] = after

    def _read(self, entry):
        """A secondary may lag, so any version of the key will do."""
        if entry.status not in (200, 404, 503) and entry.code not in ("not_primary", "failover_in_progress"):
            self.violations.append(f"impossible answer: {entry}")
        elif entry.status == 200 and not (
            entry.etag in (None, entry.sha256) and (entry.name, entry.sha256) in self._sent
        ):
            self.violations.append(f"wrong download: {entry}")


def _applied(entry, state):
    match entry.action:
        case "spoilt":
            return state
        case "delete" | "s3_delete" | "give_up_lock":
            return State(state.sha256, live=False)
        case "restore":
            return State(state.sha256, live=state.sha256 is not None)
    return State(entry.sha256, live=True)


def _answered(entry, state):
    """The state that follows, or None if a key in this state cannot give that answer."""
    match entry.action, entry.status, state.live:
        case (
            ("put", 201, False)
            | ("put", 200, True)
            | ("member" | "s3_write" | "s3_delete", 200, _)
            | ("delete", 204, True)
            | ("add", 200 | 201, False)
            | ("take_lock", 201, False)
            | ("give_up_lock", 200, True)
        ):
            return _applied(entry, state)
        case ("restore", 200, False) if state.sha256:
            return _applied(entry, state)
        case ("delete", 404, False) | ("restore", 409, True) | ("restore", 404, _):
            return state
        case ("spoilt", 422, _) | ("take_lock", 409, True) | ("give_up_lock", 404, False):
            return state
    return None
