"""What a site has on record about the other sites: their addresses, and on a primary their last reports."""

from pydantic import Field
from sqlalchemy import select

from shared.db.engine import Database
from shared.db.tables import sites
from shared.wire.failures import FailureGroup
from shared.wire.status import SecondaryStatus


class Report(SecondaryStatus):
    """A heartbeat as the primary stores it. The status leaves `failures` out, since a monitor's token sees no keys."""

    failures: list[FailureGroup] = Field(default=[])


async def addresses(db: Database) -> dict[str, str]:
    """The address of each site that has reported one, by name."""
    site = sites.c
    return {row.name: row.url for row in await db.fetch(select(site.name, site.url)) if row.url}


async def reported_failures(db: Database) -> dict[str, list[FailureGroup]]:
    """The failures in each secondary's last report, by its name."""
    site = sites.c
    reports = await db.fetch(select(site.name, site.last_status).where(site.last_status.is_not(None)))
    return {name: Report.model_validate_json(report).failures for name, report in reports}
