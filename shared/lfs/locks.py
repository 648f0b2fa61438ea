"""Listing file locks. Each is a small blob, so it is replicated, backed up and failed over like any other."""

import re
from hashlib import sha256
from typing import Any

from fastapi import Response
from pydantic import BaseModel, Field

from shared.db import types
from shared.lfs.call import Call, answer
from shared.lfs.objects import OID
from shared.wire.blobs import Blob, Page
from shared.wire.lfs import LOCKS, LOCKS_FOLDER

_MOST_LISTED = 1000


class Query(BaseModel):
    path: str | None = None
    id: str | None = None
    cursor: str | None = None
    limit: int | None = Field(default=None, ge=0)


def key_of(call: Call, id: str) -> str:
    return f"{call.repo}/{LOCKS_FOLDER}/{id}"


def id_of(path: str) -> str:
    return sha256(path.encode(errors="surrogatepass")).hexdigest()


def described(lock: Blob) -> dict[str, Any]:
    return {
        "id": lock.key.rpartition("/")[2],
        "path": lock.metadata.get("path", ""),
        "locked_at": lock.created_at.isoformat(timespec="seconds"),
        "owner": {"name": lock.created_by},
    }


def is_ours(call: Call, lock: Blob) -> bool:
    """Whether the caller took the lock. Admin tokens count as one, since a failover renames `admin` to `admin@SITE`."""
    return call.grant.name.partition("@")[0] == lock.created_by.partition("@")[0]


async def find(call: Call, id: str) -> Blob | None:
    has_any = re.fullmatch(OID, id) and await _type_exists(call)
    return await call.site.catalog.live(Blob, LOCKS, key_of(call, id)) if has_any else None


async def list_locks(call: Call) -> Response:
    page = await _page(
        call, call.message(Query, {name: text for name, text in call.request.query_params.items() if text})
    )
    return answer({"locks": [described(lock) for lock in page.items], **_following(page)})


async def verify(call: Call) -> Response:
    page = await _page(call, call.message(Query))
    ours, theirs = ([described(lock) for lock in page.items if is_ours(call, lock) == own] for own in (True, False))
    return answer({"ours": ours, "theirs": theirs, **_following(page)})


async def _page(call: Call, query: Query) -> Page[Blob]:
    if ids := {*filter(None, [query.id, query.path and id_of(query.path)])}:
        lock = await find(call, ids.pop())
        return Page(items=[lock] if lock and not ids else [])
    if not await _type_exists(call):
        return Page(items=[])
    limit = min(query.limit or _MOST_LISTED, _MOST_LISTED)
    return await call.site.catalog.page(Blob, LOCKS, f"{call.repo}/{LOCKS_FOLDER}", query.cursor, limit)


async def _type_exists(call: Call) -> bool:
    """Whether the locks' type has been made. Its absence must not become a 404, which has git-lfs stop locking."""
    async with call.site.db.autocommit() as connection:
        if await types.named(connection, LOCKS):
            return True
    await call.site.confirm_absence(f"a lock in {call.repo}")
    return False


def _following(page: Page[Blob]) -> dict[str, str]:
    return {"next_cursor": page.next_cursor} if page.next_cursor else {}
