"""What keeps a primary from taking writes during and after a failover.

A writer reads the fence once it has its lock, and whoever changes the fence holds every such lock. So no write commits
after the fence is up.
"""

from pydantic import AwareDatetime, BaseModel
from sqlalchemy import func, select, update

from shared.db.engine import Connection
from shared.db.tables import identity
from shared.wire.errors import GeoblobError
from shared.wire.replication import Term
from shared.wire.status import SiteProblem

_READ = select(identity.c.fence, func.clock_timestamp())


class Fence(BaseModel):
    by: str
    """The site that is taking over, or that brought word of a later primary."""
    until: AwareDatetime | None = None
    """While that site drains the feed. It runs out, so that a promotion that dies leaves no fence behind."""
    term: Term | None = None
    """The later primary's. With it, the fence stays."""
    url: str | None = None
    handed_over: bool = False
    taken_over: bool = False
    """The later primary has said itself that it takes writes."""

    def as_problem(self) -> SiteProblem | None:
        if not self.term:
            return None
        if self.handed_over and not self.taken_over:
            news = f"It has handed over to {self.by}. If this lasts, repeat `geoblob promote --url {self.url}`."
        elif self.url:
            news = f"{self.by} has taken over. At each other site, run `geoblob follow {self.url}`."
        else:
            news = (
                f"{self.by} knows of one of epoch {self.term.epoch}. Have each site `geoblob follow` that. "
                "If it is gone, run `geoblob promote --force` at the freshest site."
            )
        return SiteProblem(code="fenced", message=f"The primary takes no more writes. {news}")

    def refusal(self) -> GeoblobError:
        if not self.term or (self.handed_over and not self.taken_over):
            return GeoblobError("failover_in_progress", f"{self.by} is taking over as the primary. Try again.")
        detail = f"This site is no longer the primary. Send that to {self.url or 'the one that has taken over'}."
        return GeoblobError("not_primary", detail, primary_url=self.url)


async def read(connection: Connection) -> Fence | None:
    stored, now = (await connection.execute(_READ)).one()
    fence = Fence(**stored) if stored else None
    return None if fence and fence.until and fence.until <= now else fence


async def require_none(connection: Connection) -> None:
    if fence := await read(connection):
        raise fence.refusal()


async def yield_to(connection: Connection, fence: Fence, epoch: int) -> None:
    """Put up the fence of a later epoch, unless the site has reached that since this process last looked."""
    await connection.execute(
        update(identity).where(identity.c.epoch < epoch).values(fence=fence.model_dump(mode="json"))
    )


async def write(connection: Connection, fence: Fence | None) -> None:
    await connection.execute(update(identity).values(fence=fence and fence.model_dump(mode="json")))
