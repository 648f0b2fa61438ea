"""Whether a site's counts can be taken for the present truth. What is unknown is never shown as good."""

from datetime import datetime

from shared.wire.failures import Cause
from shared.wire.status import AnyStatus, PrimaryCounts, PrimaryStatus, SecondaryCounts, SecondaryStatus, SiteProblem

STOPPED = SiteProblem(code="stopped", message="It has been stopped. Nothing is copied to it until it is started again.")
"""What a secondary's last heartbeat carries."""
PROMOTED = "promoted"
"""The code under which a replaced primary lists the site that has taken over."""

_LEAVE_COUNTS_TRUE = {*Cause, "stranded", "store_full"}


def outage_of(site: AnyStatus) -> SiteProblem | None:
    """The first problem that cuts the site off from its store, its database or the current primary."""
    return next((problem for problem in site.problems if problem.code not in _LEAVE_COUNTS_TRUE), None)


def no_answer_yet(primary_url: str | None) -> SiteProblem:
    """The problem of a secondary that is out of contact, although no request to its primary has failed."""
    return SiteProblem(code="primary_unreachable", message=f"No answer from {primary_url} so far.")


def is_making_contact(site: SecondaryStatus) -> bool:
    """Whether the status is from the moment before the primary's first answer, as after a start or a `follow`."""
    return outage_of(site) == no_answer_yet(site.primary_url)


def counts_are_current(site: AnyStatus) -> bool:
    return site.version is not None and not outage_of(site)


def problem_of(site: AnyStatus, code: str) -> SiteProblem | None:
    return next((problem for problem in site.problems if problem.code == code), None)


def replacement_of(site: AnyStatus) -> SiteProblem | None:
    """For a primary that is fenced for good, the problem that says who has taken over and what to do."""
    return problem_of(site, "fenced") if isinstance(site, PrimaryStatus) else None


def is_rereading(site: AnyStatus, began: datetime) -> bool:
    """Whether a reverify still has blobs to read. Copies without a verdict count too, unless they arrived later."""
    has_older = site.unverified_since is not None and site.unverified_since <= began
    unread = (type.rechecking_count or (has_older and _lacks_a_verdict(type)) for type in site.types.values())
    return bool(site.open_request_count) or any(unread)


def _lacks_a_verdict(type: PrimaryCounts | SecondaryCounts) -> bool:
    if isinstance(type, PrimaryCounts):
        return type.checksum_pending_count > 0
    return type.synced_count > type.verified_count + type.verification_failed_count
