"""What a ledger says about the type with versioning: each key's versions, their locks, and what was live when.

Its one writer repeats a request until it is answered, and never uploads the same bytes twice otherwise. So the answers
allow exactly one history. Every lock outlasts the run.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

VERSIONED = "record"
_MARKER = None


def is_versioned(name):
    return name.startswith(f"{VERSIONED}/")


@dataclass
class Version:
    id: str
    sha256: str
    retain_until: datetime | None = None
    legal_hold: bool = False

    @property
    def is_locked(self):
        return bool(self.retain_until or self.legal_hold)


class Versions:
    def __init__(self, answered):
        self.violations = []
        self.past = {}
        """By the time just before each request, the version that each key had."""
        self._stacks = defaultdict(list)  # versions and delete markers; the last one is live, unless it is a marker
        for entry in answered:
            self.past[entry.at] = self.live()
            getattr(self, f"_{entry.action}")(entry, self._stacks[entry.name])

    def live(self):
        return {name: stack[-1] for name, stack in self._stacks.items() if _is_live(stack)}

    def kept(self):
        """Each key's live blob and versions, newest first."""
        kept = {name: [each for each in reversed(stack) if each] for name, stack in self._stacks.items()}
        return {name: versions for name, versions in kept.items() if versions}

    def _put(self, entry, stack):
        if self._expect(entry, 200 if _is_live(stack) else 201, if_repeated=200):
            stack.append(Version(entry.id, entry.sha256))

    def _delete(self, entry, stack):
        if not _is_live(stack):
            self._expect(entry, 404)
        elif self._expect(entry, 204, if_repeated=404):
            stack.append(_MARKER)

    def _delete_version(self, entry, stack):
        if not (version := self._named(entry, stack)):
            return
        if version.is_locked:
            self._expect_refusal(entry)
        elif self._expect(entry, 204, if_repeated=404):
            stack.remove(version)

    def _lock(self, entry, stack):
        if not (version := self._named(entry, stack)):
            return
        until = datetime.fromisoformat(entry.until)
        if version.retain_until and until < version.retain_until:
            self._expect_refusal(entry)
        elif self._expect(entry, 200):
            version.retain_until = until

    def _hold(self, entry, stack):
        if (version := self._named(entry, stack)) and self._expect(entry, 200):
            version.legal_hold = entry.action == "hold"

    _release = _hold

    def _rewind(self, entry, _):
        if not self._expect(entry, 200):
            return
        for name, stack in self._stacks.items():
            version = self.past[entry.as_of].get(name)
            if name in entry.missing:
                if not version or version in stack:  # only one that was deleted can have been purged
                    self.violations.append(f"impossible answer: {entry} misses {version} of {name}")
            elif version:
                stack[:] = [*(each for each in stack if each is not version), version]
            elif _is_live(stack):
                stack.append(_MARKER)

    def _named(self, entry, stack):
        """The version that a request names. Without one, the answer must be 404."""
        if not (version := next((each for each in stack if each and each.id == entry.id), None)):
            self._expect(entry, 404)
        return version

    def _expect(self, entry, status, if_repeated=None):
        """`if_repeated` is the answer if an attempt in doubt has already done the work."""
        if not (fits := entry.status == status or (entry.repeated and entry.status == if_repeated)):
            self.violations.append(f"impossible answer: {entry}, not {status}")
        return fits

    def _expect_refusal(self, entry):
        if (entry.status, entry.code) != (403, "locked"):
            self.violations.append(f"broken lock: {entry}")


def _is_live(stack):
    return bool(stack) and stack[-1] is not _MARKER
