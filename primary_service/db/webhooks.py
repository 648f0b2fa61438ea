"""The registered webhooks."""

import base64
import secrets

from sqlalchemy import delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from shared.db.engine import Connection, Database, as_dicts
from shared.db.tables import webhooks
from shared.wire.errors import GeoblobError
from shared.wire.webhooks import WebhookRecord, WebhookRequest

_MOST = 100  # each is in every heartbeat
_row = webhooks.c
_ALL = select(webhooks).order_by(_row.name)


async def listed(db: Database) -> list[WebhookRecord]:
    return [WebhookRecord(**row) for row in as_dicts(await db.fetch(_ALL))]


async def named(db: Database, name: str) -> WebhookRecord:
    if not (found := await db.fetch(_ALL.where(_row.name == name))):
        raise _unknown(name)
    return WebhookRecord(**found[0]._mapping)


async def add(connection: Connection, request: WebhookRequest, cursor: str) -> WebhookRecord:
    if (await connection.execute(select(func.count()).select_from(webhooks))).scalar_one() >= _MOST:
        raise GeoblobError("invalid_request", f"There may be at most {_MOST} webhooks. Remove one first.")
    secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    adding = insert(webhooks).values(**request.model_dump(), secret=secret, cursor=cursor).on_conflict_do_nothing()
    if not (added := (await connection.execute(adding.returning(webhooks))).first()):
        raise GeoblobError("webhook_exists", f"There is already a webhook {request.name}; remove it first.")
    return WebhookRecord(**added._mapping)


async def remove(connection: Connection, name: str) -> None:
    if not (await connection.execute(delete(webhooks).where(_row.name == name))).rowcount:
        raise _unknown(name)


async def record_progress(db: Database, hook: WebhookRecord, failure: str | None) -> None:
    since = func.coalesce(_row.failing_since, func.now()) if failure else None
    progress = {"cursor": hook.cursor, "last_failure": failure, "failing_since": since}
    await db.execute(update(webhooks).where(_row.name == hook.name, _row.secret == hook.secret).values(progress))


def _unknown(name: str) -> GeoblobError:
    return GeoblobError("not_found", f"There is no webhook {name[:80]!r}; see `geoblob webhooks`.")
