"""Whether a site's counts can be taken for the present truth. What is unknown is never shown as good."""

from shared.wire.failures import Cause
from shared.wire.status import AnyStatus, PrimaryStatus, SiteProblem

STOPPED = SiteProblem(code="stopped", message="It has been stopped. Nothing is copied to it until it is started again.")
"""What a secondary's last heartbeat carries."""
PROMOTED = "promoted"
"""The code under which a replaced primary lists the site that has taken over."""

_LEAVE_COUNTS_TRUE = {*Cause, "stranded", "store_full"}


def outage_of(site: AnyStatus) -> SiteProblem | None:
    """The first problem that cuts the site off from its store, its database or the current primary."""
    return next((problem for problem in site.problems if problem.code not in _LEAVE_COUNTS_TRUE), None)


def counts_are_current(site: AnyStatus) -> bool:
    return site.version is not None and not outage_of(site)


def problem_of(site: AnyStatus, code: str) -> SiteProblem | None:
    return next((problem for problem in site.problems if problem.code == code), None)


def replacement_of(site: AnyStatus) -> SiteProblem | None:
    """For a primary that is fenced for good, the problem that says who has taken over and what to do."""
    return problem_of(site, "fenced") if isinstance(site, PrimaryStatus) else None
