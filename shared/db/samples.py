"""Each secondary's lag and downloads over the last day."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert

from shared.db.engine import AnyRow, Database
from shared.db.tables import lag_samples
from shared.wire.status import SecondaryStatus

SPAN = timedelta(days=1)
STEP = timedelta(minutes=5)

_row = lag_samples.c
_adding = insert(lag_samples).values(minute=func.date_trunc("minute", func.now()))
_news = _adding.excluded
_RECORD = _adding.on_conflict_do_update(
    index_elements=["minute", "site"],
    set_={"lag_seconds": func.greatest(_row.lag_seconds, _news.lag_seconds), "last_bytes": _news.last_bytes},
    where=(_news.lag_seconds > _row.lag_seconds) | (_news.last_bytes != _row.last_bytes),
)
_now = func.date_trunc("minute", func.now())
_steps_ago = func.floor(func.extract("epoch", _now - _row.minute) / STEP.total_seconds()).label("steps_ago")
_recent = select(lag_samples, _steps_ago).where(_row.minute > _now - SPAN).subquery().c
_BY_STEP = select(
    _recent.site,
    _recent.steps_ago,
    func.max(_recent.lag_seconds).label("lag_seconds"),
    func.min(_recent.first_bytes).label("first_bytes"),
    func.max(_recent.last_bytes).label("last_bytes"),
).group_by(_recent.site, _recent.steps_ago)


async def record(db: Database, secondaries: Sequence[SecondaryStatus]) -> None:
    """Add each secondary's lag and downloads to this minute's sample, unless it has never reported."""
    samples = [
        {"site": it.name, "lag_seconds": it.lag_seconds}
        | dict.fromkeys(("first_bytes", "last_bytes"), it.downloaded_bytes)
        for it in secondaries
        if it.version
    ]
    if samples:
        async with db.autocommit() as connection:
            await connection.execute(_RECORD, samples)


async def of_the_last_day(db: Database) -> Sequence[AnyRow]:
    """One row for each site and each `STEP` in which it has samples."""
    return await db.fetch(_BY_STEP)


async def forget_old(db: Database) -> None:
    await db.execute(delete(lag_samples).where(_row.minute < func.now() - SPAN))
