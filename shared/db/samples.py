"""Each secondary's lag and downloads over the last day."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert

from shared.db.engine import AnyRow, Database
from shared.db.tables import lag_samples
from shared.wire.status import SecondaryStatus

SPAN = timedelta(days=1)

_row = lag_samples.c
_adding = insert(lag_samples).values(minute=func.date_trunc("minute", func.now()))
_news = _adding.excluded
_RECORD = _adding.on_conflict_do_update(
    index_elements=["minute", "site"],
    set_={
        "lag_seconds": func.greatest(_row.lag_seconds, _news.lag_seconds),
        "downloaded_bytes": _news.downloaded_bytes,
    },
    where=(_news.lag_seconds > _row.lag_seconds) | (_news.downloaded_bytes != _row.downloaded_bytes),
)


async def record(db: Database, secondaries: Sequence[SecondaryStatus]) -> None:
    """One that has never reported has no lag to speak of."""
    samples = [
        {"site": site.name, "lag_seconds": site.lag_seconds, "downloaded_bytes": site.downloaded_bytes}
        for site in secondaries
        if site.version
    ]
    if samples:
        async with db.autocommit() as connection:
            await connection.execute(_RECORD, samples)


async def of_the_last_day(db: Database) -> Sequence[AnyRow]:
    return await db.fetch(select(lag_samples).where(_row.minute > func.now() - SPAN).order_by(_row.minute, _row.site))


async def forget_old(db: Database) -> None:
    await db.execute(delete(lag_samples).where(_row.minute < func.now() - SPAN))
