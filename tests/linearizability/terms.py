"""Which reads must be current: those that a site answered while it was the primary and had not handed over.

A read's own answer does not say so, since a replaced primary goes on serving its blobs. A client tells by the site's
status. Before the read and after it, that must show the role `primary`, the same epoch, and no problem `fenced`. The
flag `fenced` alone is the fence before the handover, behind which no other site takes writes yet.

A replaced primary answers no 404, so for a 404 the later status may have that problem.
"""

import threading
from dataclasses import dataclass

from tests.linearizability.records import Outcome


@dataclass
class Term:
    """The times between which statuses prove that a site was the primary of one epoch."""

    site: str
    epoch: int
    start: float
    end: float
    fenced_end: float
    """Until when it still had the role, even if it had handed over."""

    def lasts_through(self, record):
        return self.start <= record.called and record.returned <= self.end

    def covers(self, record):
        """Whether this read was the primary's."""
        end = self.fenced_end if record.outcome == Outcome.NOT_FOUND else self.end
        return record.site == self.site and self.start <= record.called and record.returned <= end


class Terms:
    """Gathers the statuses that all clients get, from any process of a site."""

    def __init__(self):
        self._terms, self._lock = {}, threading.Lock()

    def note(self, site, status, called, returned):
        if status["role"] != "primary":
            return
        name = (site, status["epoch"])
        with self._lock:
            if all(problem["code"] != "fenced" for problem in status["problems"]):
                term = self._terms.setdefault(name, Term(*name, returned, called, called))
                term.start, term.end = min(term.start, returned), max(term.end, called)
            if term := self._terms.get(name):
                term.fenced_end = max(term.fenced_end, called)

    def __iter__(self):
        with self._lock:
            return iter(sorted(self._terms.values(), key=lambda term: term.epoch))

    def must_be_current(self, read):
        return any(term.covers(read) for term in self)
