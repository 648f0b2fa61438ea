"""Answering a secondary's heartbeat."""

from sqlalchemy import func

from primary_service.db import feed, sites, tokens, webhooks
from primary_service.replication import succession
from primary_service.replication.repair import damaged_blobs
from primary_service.site import Primary
from shared.db import events, orders
from shared.db.reports import Report
from shared.tokens import hash_token
from shared.wire.replication import Heartbeat, HeartbeatReply, Member, Roster

_HEAD_AND_TIME = feed.READ_HEAD.add_columns(func.now())


async def answer(site: Primary, name: str, heartbeat: Heartbeat) -> HeartbeatReply:
    if heartbeat.term:
        await succession.hear_of(site, name, heartbeat.term)
        heartbeat.term.admit(site.term)
    if heartbeat.cursor:
        await feed.check_history(site.db, feed.Cursor.parse(heartbeat.cursor))
    heartbeat.status = Report(**vars(heartbeat.status), failures=heartbeat.failures)
    await sites.record_heartbeat(site.db, name, heartbeat)
    await site.sequence()  # so that `head` covers every write that has been acknowledged
    [(head, now)] = await site.db.fetch(_HEAD_AND_TIME)
    standing = await succession.standing(site, name)
    await site.number_events()
    return HeartbeatReply(
        **vars(standing),
        head=head,
        now=now,
        roster=await roster(site),
        damaged=await damaged_blobs(site),
        last_event=(await events.end(site.db))[1],
        orders=await orders.awaiting(site.db, name),
    )


async def roster(site: Primary) -> Roster:
    own = Member(**site.identity._mapping, token_hash=hash_token(site.identity.site_token))
    secondaries, hooks = await sites.members(site.db), await webhooks.listed(site.db)
    return Roster(tokens=await tokens.listed(site.db), primary=own, secondaries=secondaries, webhooks=hooks)
