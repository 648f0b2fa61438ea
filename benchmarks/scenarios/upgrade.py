"""For how long a site of 0.1.0 migrates when it is restarted with this version."""

import asyncio
from contextlib import aclosing

from pydantic import SecretStr

from benchmarks import rows, sites
from benchmarks.bench import Bench
from benchmarks.processes import seconds
from shared.db.engine import Database
from shared.db.migrate import migrate
from shared.settings import Settings

_ROWS = 1_000_000


def measure(bench: Bench) -> None:
    for role, running in {"primary": sites.primary, "secondary": sites.cut_off_secondary}.items():
        with running(bench) as site, sites.frozen(site):  # its PostgreSQL goes on
            asyncio.run(rows.fill(site, _ROWS))
            url, downs, ups = site.database_url, [], []
            for _ in bench.rounds:
                downs.append(seconds(asyncio.run, _migrate(url, "0002")))
                bench.settle()
                ups.append(seconds(asyncio.run, _migrate(url, "head")))
        bench.report(f"upgrading a {role} with 1,000,000 rows", "s", *ups)
        bench.report(f"downgrading a {role} with 1,000,000 rows", "s", *downs)


async def _migrate(url: str, revision: str) -> None:
    async with aclosing(Database(Settings(database_url=SecretStr(url)))) as db:
        await migrate(db, revision)
