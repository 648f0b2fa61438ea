"""A status, reduced to what the pages show."""

from typing import NamedTuple

from shared.units import count_of
from shared.wire.access import Grant, Scope
from shared.wire.certainty import replacement_of
from shared.wire.failures import FailureGroup
from shared.wire.status import (
    AnyStatus,
    PrimaryCounts,
    PrimaryStatus,
    SecondaryCounts,
    SecondaryStatus,
    SiteProblem,
    sites_in,
)


def takes_writes(site: AnyStatus) -> bool:
    return isinstance(site, PrimaryStatus) and not site.fenced


def may_restore(site: AnyStatus, grant: Grant) -> bool:
    return takes_writes(site) and grant.has(Scope.WRITE)


class Trouble(NamedTuple):
    """A site's problems, each with the failing blobs that it is about, if those are known."""

    site: AnyStatus
    url: str | None
    problems: list[tuple[SiteProblem, FailureGroup | None]]

    @classmethod
    def of(cls, site: AnyStatus, url: str | None, groups: list[FailureGroup]) -> "Trouble":
        """Pair a site's problems with their blobs. The advice is the status's, which knows that a site is paused."""
        by_code = {group.code: group for group in groups}
        return cls(site, url, [(problem, by_code.get(problem.code)) for problem in site.problems])


class Bar(NamedTuple):
    verified: int
    waiting: int
    failed: int

    @classmethod
    def of(cls, counts: PrimaryCounts | SecondaryCounts) -> "Bar":
        if isinstance(counts, PrimaryCounts):
            return cls(counts.checksummed_count, counts.checksum_pending_count, counts.checksum_failed_count)
        # A damaged copy is in both counts while it waits for its download.
        unverified = counts.count - counts.verified_count
        failed = min(max(counts.failed_count, counts.verification_failed_count), unverified)
        return cls(counts.verified_count, unverified - failed, failed)

    def segments(self) -> list[tuple[str, float, float]]:
        """Each one's name, start and width in per cent. One failure among a million still shows."""
        shares = [max(count / sum(self), 0.015) if count else 0 for count in self]
        widths = [100 * share / (sum(shares) or 1) for share in shares]
        return [(name, sum(widths[:index]), widths[index]) for index, name in enumerate(self._fields) if widths[index]]


class Summary(NamedTuple):
    tone: str
    headline: str
    detail: str


def summary(status: AnyStatus) -> Summary:
    """The overview's headline. Green is a promise: every blob that should have a verified copy has one."""
    sites = sites_in(status)
    secondaries = [site for site in sites if isinstance(site, SecondaryStatus)]
    if replaced := replacement_of(status):
        return Summary("failed", "Fenced", replaced.message)
    if isinstance(status, PrimaryStatus) and status.fenced:
        return Summary("waiting", "Failover in progress", "Writes are held while a secondary takes over.")
    if unhealthy := [site.name for site in sites if not site.healthy]:
        return Summary("failed", "Needs attention", f"See the problems of {', '.join(unhealthy)} below.")
    if changed := sorted({each.about or "" for each in status.warnings if each.code == "mass_change"}):
        return Summary("waiting", "Many blobs have changed", f"See the warning about {', '.join(changed)} below.")
    if not secondaries:
        return Summary("waiting", "There are no copies", "Register a secondary with `geoblob sites add NAME`.")
    if paused := [site.name for site in secondaries if site.paused]:
        return Summary("waiting", "Paused", f"New blobs are not being copied to {', '.join(paused)}.")
    waiting = max(sum(Bar.of(counts).waiting for counts in site.types.values()) for site in sites)
    if waiting or not all(site.in_sync for site in secondaries):
        detail = f"{count_of(waiting, 'blob')} still to verify." if waiting else "Reading the latest changes."
        return Summary("waiting", "Catching up", detail)
    copies = [counts for site in secondaries for counts in site.types.values()]
    if any(counts.excluded_count for counts in copies):
        if not any(counts.count for counts in copies):
            return Summary("waiting", "Nothing is being copied", "Every blob is excluded by a filter or a switch.")
        return Summary("verified", "All selected blobs are verified", "Some are excluded by a filter or a switch.")
    if not (blobs := sum(counts.count for counts in status.types.values())):
        advice = "with `geoblob push FOLDER upload`" if takes_writes(status) else "to the primary"
        return Summary("verified", "Ready", f"There are no blobs here yet. Upload some {advice}.")
    where = f"at {count_of(len(sites), 'site')}" if len(sites) > 1 else "at this site"
    return Summary("verified", "All copies are verified", f"{count_of(blobs, 'blob')}, read back and matched {where}.")
