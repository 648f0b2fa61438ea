"""The primary, as an application."""

from functools import partial

from fastapi import FastAPI

from primary_service.blobs.expiry import expire
from primary_service.blobs.lifecycle import apply_rules
from primary_service.blobs.put import Writer
from primary_service.evidence.orders import do_own_parts
from primary_service.evidence.watch import Watch
from primary_service.evidence.webhooks import deliver_events
from primary_service.lfs import PrimaryLfs
from primary_service.routes import (
    audits,
    blobs,
    copying,
    evidence,
    failover,
    locks,
    mirroring,
    not_secondary,
    replication,
    sites,
    tokens,
    trash,
    types,
    webhooks,
)
from primary_service.routes.positions import TellPositions
from primary_service.s3.service import PrimaryService
from primary_service.site import Primary
from shared.doors import doors_of
from shared.settings import Settings
from shared.upkeep.leader import while_leading
from shared.upkeep.lifespan import Loop
from shared.web.app import build_app
from shared.wire.access import Grant
from shared.wire.errors import GeoblobError
from shared.wire.replication import REPLICATION_PATH
from shared.work.loops import repeat


def create_app(settings: Settings) -> FastAPI:
    site = Primary(settings)

    def loops() -> list[Loop]:
        every = settings.idle_pause
        return [
            repeat(site.sequence, site.problems, every=every, wakeup=site.to_sequence, gap=0.01, busy_gap=0.08),
            repeat(partial(expire, site), site.problems, every=every),
            repeat(partial(apply_rules, site), site.problems, every=every),
            repeat(site.number_events, site.problems, every=60, wakeup=site.progress, gap=0.1, busy_gap=1),
            while_leading(site, loops_of_the_leader),
        ]

    def loops_of_the_leader() -> list[Loop]:
        watching = repeat(
            Watch(site).step, site.problems, every=settings.idle_pause, wakeup=site.events_grew, gap=0.5, busy_gap=3
        )
        return [deliver_events(site), do_own_parts(site), watching]

    for_users = (blobs, mirroring, copying, trash, locks, types, sites, tokens, audits, webhooks)
    routers = [module.router for module in (*for_users, replication, evidence, failover, not_secondary)]
    s3 = PrimaryService(writer := Writer(site))
    doors = doors_of(s3, PrimaryLfs(writer))
    app = build_app(
        site, routers, loops, partial(_authenticate, site), doors, busiest=[blobs.router, replication.router]
    )
    app.add_middleware(TellPositions, site=site)
    app.state.writer, app.state.s3 = writer, s3
    return app


async def _authenticate(site: Primary, path: str, token_hash: str) -> Grant | None:
    """Site tokens open the replication routes and nothing else; no other token opens those."""
    if path.startswith(f"{REPLICATION_PATH}/"):
        right_kind, wrong_kind, refusal = site.member_with, site.user_with, "Replication routes need a site's token."
    else:
        right_kind, wrong_kind, refusal = site.user_with, site.member_with, "A site's token opens only replication."
    if not (grant := await right_kind(token_hash)) and await wrong_kind(token_hash):
        raise GeoblobError("forbidden", refusal)
    return grant
