"""A site's failing blobs, by cause."""

from collections import Counter
from collections.abc import Iterable

from shared.db import counts
from shared.db.blob_rows import EXPECTED, FAILURE, select_view
from shared.db.engine import AnyRow, Database, as_dicts
from shared.db.tables import states
from shared.wire.failures import FailedBlob, FailureGroup, explain
from shared.wire.status import SiteProblem


def _by_cause(groups: Iterable[AnyRow]) -> list[tuple[str, int]]:
    causes: Counter[str] = Counter()
    for group in groups:
        if group.cause:
            causes[group.cause] += group.blobs
    return causes.most_common()


def as_problems(groups: Iterable[AnyRow], paused_site: str | None = None) -> list[SiteProblem]:
    return [explain(cause, count, paused_site) for cause, count in _by_cause(groups)]


async def failure_groups(db: Database, limit: int) -> list[FailureGroup]:
    since = states.c.unverified_since
    failing = select_view(FailedBlob).where(EXPECTED, FAILURE.is_not(None)).order_by(since).limit(limit)
    groups = []
    async with db.snapshot() as connection:
        for cause, count in _by_cause(await counts.totals(connection)):
            rows = await connection.execute(failing.where(FAILURE.startswith(f"{cause}:", autoescape=True)))
            blobs = [FailedBlob(**row) for row in as_dicts(rows.all())]
            groups.append(FailureGroup(**explain(cause, count).model_dump(), count=count, blobs=blobs))
    return groups
