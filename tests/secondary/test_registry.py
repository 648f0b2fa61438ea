"""Applying the feed's pages."""

import asyncio
from datetime import UTC, datetime
from unittest.mock import AsyncMock
from uuid import uuid4

import pytest

from secondary_service.db import identity, registry
from shared.db.catalog import Catalog
from shared.db.migrate import migrate
from shared.wire.blobs import Blob
from shared.wire.errors import GeoblobError
from shared.wire.replication import Change, FeedPage, Term
from tests.support.postgres import sql
from tests.support.rows import CHECKSUM

NOW = datetime.now(UTC)
TERM = Term(cluster_id=uuid4(), epoch=1, term_id=uuid4())


def change(**fields):
    blob = {"id": uuid4(), "type": "upload", "key": "key", "size": 1, "sha256": CHECKSUM, "content_type": "a/b"}
    history = {"created_at": NOW, "created_by": "t", "changed_at": NOW, "position": 1, "revision": 1}
    live = {"deleted_at": None, "deleted_by": None, "replaced": False, "metadata": {}, "modified_at": None}
    return Change(**(blob | history | live | fields))


def tombstone(of):
    return of.model_copy(update={"deleted_at": NOW, "replaced": True, "revision": of.revision + 1})


@pytest.fixture
async def apply(db):
    await migrate(db)
    await identity.establish(db, "http://127.0.0.1:1")

    async def apply(*items, asked_as=None, term=TERM):
        types = [{"name": "upload", "replication_enabled": True}]
        page = FeedPage(term=term, items=items, types=types, next_cursor=uuid4().hex, position=1, head=1, now=NOW)
        await registry.apply_page(db, page, asked_as or await identity.read(db))

    return apply


async def holder(db, in_contact=False):
    return await Catalog(db, AsyncMock(return_value=True), lambda: in_contact).find(Blob, "upload", "key")


async def test_a_successor_may_arrive_before_its_predecessors_tombstone(db, apply):
    await apply(old := change())
    await apply(new := change())
    assert (await holder(db)).id == new.id
    await apply(tombstone(old))
    assert (await holder(db)).id == new.id


async def test_a_replaced_key_is_not_a_404_while_its_successor_is_on_the_way(db, apply):
    await apply(old := change())
    await apply(tombstone(old))
    with pytest.raises(GeoblobError) as caught:
        await holder(db)
    assert caught.value.status == 503

    reading = asyncio.create_task(holder(db, in_contact=True))
    await apply(new := change())
    assert (await reading).id == new.id


async def test_a_recorded_checksum_never_changes(db, apply):
    await apply(first := change())
    await apply(first.model_copy(update={"sha256": "00" * 32, "content_type": "c/d", "revision": 2}))
    blob = await holder(db)
    assert (blob.sha256, blob.content_type) == (CHECKSUM, "c/d")


async def test_a_late_or_foreign_page_changes_nothing(db, database_url, apply):
    earlier = await identity.read(db)
    await apply(first := change())
    await apply(tombstone(first), asked_as=earlier)
    with pytest.raises(GeoblobError, match="not of the cluster"):
        await apply(tombstone(first), term=TERM.model_copy(update={"cluster_id": uuid4()}))
    assert sql(database_url, "SELECT id, deleted_at FROM blob_registry") == [(first.id, None)]
