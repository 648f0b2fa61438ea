"""Answering a poll of the feed."""

import time
from uuid import UUID

from primary_service.db import feed
from primary_service.db.feed import Cursor
from primary_service.site import Primary
from shared.tasks import wait_for
from shared.wire.errors import GeoblobError
from shared.wire.replication import FeedPage

_FENCED_POLL = 0.05


def check_cluster(site: Primary, cluster_id: UUID) -> None:
    if cluster_id != site.term.cluster_id:
        raise GeoblobError(
            "foreign_primary",
            f"The site belongs to cluster {cluster_id}, but this primary is of {site.term.cluster_id}. "
            "Point it at its own primary. If it is an empty site in the place of a lost one, wipe it, and start it "
            "with `--role secondary` and the token from `geoblob sites rotate NAME` at this primary.",
        )


async def poll(site: Primary, reader: str, cursor: str | None, limit: int, wait: float, latest: bool) -> str:
    """A `FeedPage`, as JSON."""
    after = Cursor.parse(cursor) if cursor else Cursor(site.term.cluster_id)
    check_cluster(site, after.cluster_id)
    deadline = time.monotonic() + wait
    while True:
        grew = site.feed_grew.listen()
        page = await feed.read_page(site.db, reader, after, limit, latest)
        left = deadline - time.monotonic()
        if page.position > after.position or left <= 0 or site.stopping.is_set():
            break
        if page.awaited and await site.current_fence():  # behind a fence, a new wait has no position to end the poll
            deadline = min(deadline, time.monotonic() + _FENCED_POLL)
            left = min(left, _FENCED_POLL)
        await wait_for(grew, left)
    if page.controls is None:
        raise GeoblobError("unauthorized", "This site has been removed.")
    following = Cursor(after.cluster_id, page.position, page.nonce) if page.position > after.position else after
    cursors = {"cursor": cursor or "", "next_cursor": str(following)}
    types = page.all_types or []
    attributes = {type["name"]: type["attributes"] for type in types}
    rest = FeedPage(term=site.term, items=[], types=types, type_attributes=attributes, **cursors, **page._mapping)
    return f'{{"items":{page.items_json},{rest.model_dump_json(exclude={"items"}).removeprefix("{")}'
