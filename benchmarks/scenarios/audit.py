"""What an audit of many blobs takes."""

import asyncio
import json

from benchmarks import rows, sites
from benchmarks.bench import Bench
from benchmarks.processes import run, seconds
from benchmarks.sites import GEOBLOB

_COUNT = 1_000_000


def measure(bench: Bench) -> None:
    with sites.primary(bench) as primary, sites.secondary(bench, primary) as secondary:
        for site in (primary, secondary):
            asyncio.run(rows.fill(site, _COUNT, are_in_the_feed=False))

        def audit() -> None:
            result = json.loads(run(GEOBLOB, "audit", "--json", **primary.variables))
            assert [site["types"]["upload"]["count"] for site in result["sites"]] == [_COUNT, _COUNT]

        bench.report("an audit of 1,000,000 blobs at two sites", "s", *(seconds(audit) for _ in bench.rounds), under=30)
