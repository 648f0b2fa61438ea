"""Taking a secondary's own events, and giving it the log."""

import time

from pydantic import TypeAdapter

from primary_service.site import Primary
from shared.db import events
from shared.wire.errors import GeoblobError
from shared.wire.events import EventExchange, EventItem, EventRow, EventRows

_ITEMS = TypeAdapter(list[EventItem])


async def exchange(site: Primary, asked: EventExchange) -> EventRows:
    """The rows after the secondary's last. If a restore or a failover has taken that one away, it must step back."""
    has_expired = asked.last_position / 1e6 < time.time() - site.settings.event_retention + 1
    if asked.last_id and not has_expired and not await events.has(site.db, asked.last_id, asked.last_position):
        return EventRows(has_parted=True)
    if asked.offered:
        async with site.db.transaction() as connection:
            await events.accept(connection, [*map(_readable, asked.offered)])
    await site.number_events()
    return EventRows(has_parted=False, rows=await events.read(site.db, asked.last_position + 1))


def _readable(row: EventRow) -> EventRow:
    """Check and normalise a secondary's row, since one that readers would fail on must not enter the log."""
    try:
        if "\0" in f"{row.event}{row.by}{row.site}{row.type}":
            raise ValueError
        items = _ITEMS.dump_json(_ITEMS.validate_json(row.items), exclude_none=True)
    except ValueError:
        raise GeoblobError("invalid_request", f"The events of {row.id} are malformed.") from None
    return row.model_copy(update={"items": items.decode()})
