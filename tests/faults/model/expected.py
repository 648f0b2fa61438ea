"""What a site's database must say, by the rules of docs/design.md. It shares no code with geoblob."""

from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

NO_DELETE = 0  # the revision of a tombstone that no primary made
_clock = count(1)


class Blob(NamedTuple):
    created_at: int
    name: str  # TYPE/KEY
    content: bytes

    @property
    def type(self):
        return self.name.partition("/")[0]


@dataclass
class Selection:
    """The types' switches, and each site's filters."""

    switched_off: set = field(default_factory=set)
    filters: dict = field(default_factory=dict)  # site: (include, exclude)

    def wants(self, site, blob):
        def is_under(selectors):
            return any(blob.name == selector or blob.name.startswith(f"{selector}/") for selector in selectors)

        include, exclude = self.filters.get(site, ((), ()))
        return blob.type not in self.switched_off and (not include or is_under(include)) and not is_under(exclude)


@dataclass
class Expected:
    """One site, in either role. A deep copy of it is a backup. No history is long enough for a purge."""

    site: str
    revisions: dict = field(default_factory=dict)  # of every blob that the site knows
    live: dict = field(default_factory=dict)  # by name
    copies: set = field(default_factory=set)
    selection: Selection = field(default_factory=Selection)
    # As a primary:
    deleted_at: dict = field(default_factory=dict)
    prune_order: tuple = (0, None)  # when, and the selection at that time
    # As a secondary:
    stranded: set = field(default_factory=set)
    pruned: set = field(default_factory=set)
    pruned_at: int = 0

    @property
    def live_blobs(self):
        return set(self.live.values())

    @property
    def missing(self):
        return self.live_blobs - self.copies

    @property
    def trash(self):
        return (self.copies - self.live_blobs - self.stranded) | self.pruned

    def wanted_at(self, site):
        return {blob for blob in self.live_blobs if self.selection.wants(site, blob)}

    def deleted_versions(self, name):
        """The newest first."""
        return sorted((blob for blob in self.revisions.keys() - self.live_blobs if blob.name == name), reverse=True)

    def was_deleted_last(self, blob):
        """False also where no promise gives the order: within one return, and from before a promotion."""
        others = [self.deleted_at.get(other, 0) for other in self.deleted_versions(blob.name) if other != blob]
        return self.deleted_at.get(blob, 0) > max(others, default=0)

    # What a primary does.

    def put(self, name, content):
        holder = self.live.get(name)
        if holder and holder.content == content:
            self.revisions[holder] += 1
        else:
            self.make_live(Blob(next(_clock), name, content))
        return self.live[name]

    def delete(self, name):
        if blob := self.live.pop(name, None):
            self.revisions[blob] += 1
            self.deleted_at[blob] = next(_clock)

    def make_live(self, blob):
        self.delete(blob.name)
        self.live[blob.name] = blob
        self.revisions[blob] = self.revisions.get(blob, 0) + 1
        self.copies.add(blob)

    def order_prune(self):
        self.prune_order = (next(_clock), deepcopy(self.selection))

    def take_back(self, blobs, secondary):
        """Take stranded blobs. The newest gets a free key, and none displaces a live blob. Returns the trashed ones."""
        trashed, now = set(), next(_clock)
        for blob in sorted(blobs, reverse=True):
            self.revisions[blob] = secondary.revisions[blob] + 1
            self.copies.add(blob)
            if self.live.setdefault(blob.name, blob) != blob:
                trashed.add(blob)
                self.deleted_at[blob] = now
        return trashed

    # What a secondary does.

    def catch_up(self, primary):
        """Take the primary's word for everything, except that it never takes a copy away by having forgotten it."""
        undeleted = self.live_blobs | self.stranded
        forgotten = {
            blob for blob in undeleted - primary.live_blobs if primary.revisions.get(blob, 0) < self.revisions[blob]
        }
        self.stranded = forgotten & self.copies
        self.revisions |= dict.fromkeys(forgotten - self.stranded, NO_DELETE)
        self.revisions |= {blob: revision for blob, revision in primary.revisions.items() if blob not in self.stranded}
        self.live, self.selection = dict(primary.live), deepcopy(primary.selection)

        wanted = self.wanted_at(self.site)
        self.copies |= wanted
        excluded_copies = (self.live_blobs - wanted) & self.copies
        self.pruned &= excluded_copies
        ordered_at, selection = primary.prune_order
        if ordered_at > self.pruned_at:
            self.pruned |= {blob for blob in excluded_copies if not selection.wants(self.site, blob)}
            self.pruned_at = ordered_at
        primary.copies |= primary.missing & self.copies

    def discard(self, blobs):
        self.stranded -= blobs
        self.revisions |= dict.fromkeys(blobs, NO_DELETE)

    def promote(self):
        """Stranded blobs are returned to the site itself, and pruned copies leave its trash."""
        trashed = self.take_back(self.stranded, self)
        self.revisions |= dict.fromkeys(trashed, NO_DELETE)
        self.stranded, self.pruned, self.pruned_at = set(), set(), 0
        self.deleted_at, self.prune_order = {}, (0, None)
