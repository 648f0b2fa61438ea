"""The primary's status, with each secondary's last report."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import func, select

from primary_service.db import feed, fence
from primary_service.db.fence import Fence
from primary_service.warnings import read_warnings
from shared import VERSION
from shared.db import counts, failures, overridden
from shared.db.counts import Verdict
from shared.db.engine import AnyRow, Database
from shared.db.tables import identity, sites
from shared.units import format_duration
from shared.wire.admin import Controls
from shared.wire.certainty import PROMOTED, STOPPED
from shared.wire.status import SILENCE_LIMIT, PrimaryCounts, PrimaryStatus, Role, SecondaryStatus, SiteProblem

_SUMMARY = select(
    identity.c.name,
    identity.c.epoch,
    identity.c.attributes_since,
    identity.c.restored_at.label("database_restored_at"),
    feed.HEAD.label("position"),
    func.now().label("as_of"),
    counts.unverified_since().label("unverified_since"),
    counts.open_requests().label("open_request_count"),
)
_OUTDATED = SiteProblem(
    code="outdated",
    message="It runs 0.1.0, which copies live blobs but keeps no ETags, tags, versions or locks. Upgrade it.",
)


async def read_status(db: Database, problems: list[SiteProblem], unknown_files: int, url: str) -> PrimaryStatus:
    async with db.snapshot() as connection:
        site = (await connection.execute(_SUMMARY)).one()
        type_rows = await counts.types_with_oldest_check(connection)
        groups = await counts.totals(connection)
        fenced = await fence.read(connection)
        kept_locks = await overridden.problems(connection, Role.PRIMARY)
        reports = (await connection.execute(select(sites).order_by(sites.c.name))).all()

    types = {row.name: PrimaryCounts(**row._mapping) for row in type_rows}
    for group in groups:
        _add(types[group.type], group)
    secondaries = [_as_seen_from_here(report, site.position, site.as_of, url) for report in reports]
    for secondary, report in zip(secondaries, reports, strict=True):
        if site.attributes_since is not None and report.last_status and not report.receipt:
            secondary.problems.append(_OUTDATED)
    if fenced and fenced.term:
        secondaries = [_after_a_failover(secondary, fenced) for secondary in secondaries]
    return PrimaryStatus(
        **site._mapping,
        version=VERSION,
        fenced=bool(fenced),
        problems=[
            *filter(None, [fenced and _fence_problem(fenced, url)]),
            *_rivals(reports),
            *problems,
            *kept_locks,
            *failures.as_problems(groups),
        ],
        warnings=await read_warnings(db),
        unknown_file_count=unknown_files,
        types=types,
        secondaries=secondaries,
    )


def _add(type: PrimaryCounts, group: AnyRow) -> None:
    type.count += group.blobs
    type.bytes += group.bytes
    type.rechecking_count += group.blobs * group.rechecking
    match group.verdict:
        case Verdict.VERIFIED:
            type.checksummed_count += group.blobs
        case Verdict.FAILED:
            type.checksum_failed_count += group.blobs
        case _:
            type.checksum_pending_count += group.blobs


def _as_seen_from_here(site: AnyRow, head: int, now: datetime, url: str) -> SecondaryStatus:
    """A secondary's last report, brought up to date with what the primary knows has happened since."""
    controls = Controls(**site.controls)
    if site.last_status is None:
        silent = [SiteProblem(code="silent", message=_why_never_heard(site, url))]
        return SecondaryStatus(name=site.name, as_of=now, paused=controls.paused, problems=silent)
    status = SecondaryStatus.model_validate_json(site.last_status)
    status.name, status.paused, status.bandwidth_limit = site.name, controls.paused, controls.bandwidth_limit
    status.last_contact_at = site.last_contact_at
    status.primary_position = head
    status.in_sync &= status.position >= head
    silence = now - site.last_contact_at
    said_goodbye = any(problem.code == STOPPED.code for problem in status.problems)
    if status.lag_seconds or said_goodbye or silence > SILENCE_LIMIT:  # a site that catches up says so at once
        status.lag_seconds = round(status.lag_seconds + max(silence.total_seconds(), 0), 3)
    if silence > SILENCE_LIMIT:
        advice = "It was stopped then; start it again." if said_goodbye else "Check that it is running."
        message = f"Nothing heard from it for {format_duration(silence.total_seconds())}. {advice}"
        reported = [problem for problem in status.problems if problem.code != STOPPED.code]
        status.problems = [SiteProblem(code="silent", message=message), *reported]
        status.in_sync, status.download_rate = False, 0
    return status


def _after_a_failover(site: SecondaryStatus, fenced: Fence) -> SecondaryStatus:
    """A secondary's status at a replaced primary, which cannot tell how it is doing under the new one."""
    if fenced.taken_over and site.name == fenced.by:
        problem = SiteProblem(code=PROMOTED, message=f"It is the primary now, at {fenced.url}.")
    else:
        problem = SiteProblem(code="fenced", message="It followed this former primary. Ask the new one how it is now.")
    return site.model_copy(update={"problems": [problem], "in_sync": False, "download_rate": 0})


def _fence_problem(fenced: Fence, url: str) -> SiteProblem | None:
    """The problem of a fenced primary. Once its successor has called, it gives the whole command for following it."""
    if not fenced.taken_over:
        return fenced.as_problem()
    message = (
        f"This site is no longer the primary, and takes no writes: the site {fenced.by} has taken over. To follow it, "
        f"run `geoblob follow {fenced.url} --url {url}`, and likewise for each site that still follows this one."
    )
    return SiteProblem(code="fenced", message=message)


def _why_never_heard(site: AnyRow, url: str) -> str:
    if not (site.url or site.unnotified):
        return "It has never been in contact. Start it with the command that `geoblob sites add` printed."
    danger = "It was the primary, and may be taking writes: it has not answered. " * bool(
        site.site_id and site.unnotified
    )
    return (
        f"{danger}It does not follow this primary yet. Run `geoblob follow {url} --url {site.url or 'ITS_ADDRESS'}`, "
        f"or if it is gone for good, `geoblob sites rm {site.name}`."
    )


def _rivals(sites: Sequence[AnyRow]) -> list[SiteProblem]:
    names = ", ".join(site.name for site in sites if site.rival)
    message = f"{names} was promoted too, and takes writes. Choose one, and have each other site `geoblob follow` it."
    return [SiteProblem(code="rival_primary", message=message)] if names else []
