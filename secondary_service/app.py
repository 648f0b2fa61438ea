"""The secondary, as an application."""

from functools import partial
from uuid import UUID

from fastapi import FastAPI

from secondary_service.lfs import SecondaryLfs
from secondary_service.replication.confirmations import confirm
from secondary_service.replication.events import keep_up_with_events
from secondary_service.replication.follower import Follower
from secondary_service.replication.heartbeat import keep_beating
from secondary_service.replication.lookahead import Lookahead
from secondary_service.replication.repair import Repairer
from secondary_service.routes import not_primary, registry, stranded
from secondary_service.s3 import SecondaryService
from secondary_service.site import Secondary
from secondary_service.sync.worker import SyncWorker
from shared.db import samples
from shared.doors import doors_of
from shared.evidence.orders import follow_orders
from shared.evidence.parts import Line
from shared.settings import Settings
from shared.upkeep.leader import while_leading
from shared.upkeep.lifespan import Loop
from shared.web.app import build_app
from shared.wire.access import Grant
from shared.wire.replication import REPLICATION_PATH
from shared.work.loops import repeat


def create_app(settings: Settings) -> FastAPI:
    site = Secondary(settings)

    def loops() -> list[Loop]:
        return [
            keep_beating(site),
            repeat(Follower(site).take_page, site.problems, every=0),
            repeat(Lookahead(site).step, site.problems, every=60, wakeup=site.to_look_ahead, gap=0.2),
            repeat(partial(confirm, site), site.problems, every=settings.idle_pause, wakeup=site.progress, gap=0.02),
            repeat(Repairer(site).step, site.problems, every=60, wakeup=site.to_repair),
            SyncWorker(site).run(settings.idle_pause),
            while_leading(site, loops_of_the_leader),
        ]

    def loops_of_the_leader() -> list[Loop]:
        async def orders() -> list[UUID]:
            return site.orders

        async def sample() -> None:
            await samples.record(site.db, [await site.status()])

        return [
            repeat(
                partial(keep_up_with_events, site),
                site.problems,
                every=60,
                wakeup=site.to_exchange_events,
                gap=0.5,
                busy_gap=3,
            ),
            follow_orders(site, Line(site.upstream.report, site.upstream.manifest), orders),
            repeat(sample, site.problems, every=20),
        ]

    routers = [registry.router, registry.healing, stranded.router, not_primary.router]
    doors = doors_of(SecondaryService(site), SecondaryLfs(site))
    return build_app(site, routers, loops, partial(_authenticate, site), doors)


async def _authenticate(site: Secondary, path: str, token_hash: str) -> Grant | None:
    """Admit users, and also a site that takes this one for the primary, so that it can be told who is."""
    member = await site.member_with(token_hash) if path.startswith(f"{REPLICATION_PATH}/") else None
    return member or await site.user_with(token_hash)
