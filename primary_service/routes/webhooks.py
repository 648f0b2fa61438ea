"""Managing webhooks."""

from fastapi import Request

from primary_service.db import webhooks
from primary_service.evidence.webhooks import send_test
from primary_service.routes import ThisPrimary
from shared.db import events
from shared.db.cursors import page_by_name
from shared.evidence.events import Mark
from shared.web.problems import BODY_ERRORS, answers
from shared.web.requests import DEFAULT_LIMIT, Cursor, Limit, api_router
from shared.wire.blobs import Page
from shared.wire.errors import FENCE_ERRORS
from shared.wire.events import Kind
from shared.wire.webhooks import Delivery, NewWebhook, Webhook, WebhookRequest, origin_of

router = api_router("Events")


@router.post("/webhooks", status_code=201, responses=answers(*BODY_ERRORS, *FENCE_ERRORS, "webhook_exists"))
async def add_webhook(request: Request, site: ThisPrimary, body: WebhookRequest) -> NewWebhook:
    """Have the events from now on sent to an address, signed as Standard Webhooks says."""
    await site.number_events()
    _, last, _ = await events.end(site.db)
    async with site.administering() as connection:
        hook = await webhooks.add(connection, body, str(Mark(last + 1)))
        origin = origin_of(hook.url)
        await events.record(
            connection, Kind.WEBHOOK_ADDED, request.user, name=hook.name, origin=origin, events=hook.events
        )
    await site.number_events()
    return NewWebhook(**vars(hook.shown()), secret=hook.secret)


@router.get("/webhooks", responses=answers("invalid_cursor"))
async def list_webhooks(site: ThisPrimary, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[Webhook]:
    return page_by_name([hook.shown() for hook in await webhooks.listed(site.db)], cursor, limit)


@router.post("/webhooks/{name}/test", responses=answers("not_found"))
async def test_webhook(request: Request, site: ThisPrimary, name: str) -> Delivery:
    """Send the event `webhook.test` once, now."""
    return await send_test(site, await webhooks.named(site.db, name), request.user)


@router.delete("/webhooks/{name}", status_code=204, responses=answers("not_found", *FENCE_ERRORS))
async def remove_webhook(request: Request, site: ThisPrimary, name: str) -> None:
    async with site.administering() as connection:
        await webhooks.remove(connection, name)
        await events.record(connection, Kind.WEBHOOK_REMOVED, request.user, name=name)
    await site.number_events()
