"""Writing to a store directly."""

from uuid import uuid4

from shared.store.base import Target

OWNER = uuid4()
NAME, OTHER = "01a2b3c4-0000-7000-8000-000000000001", "01a2b3c4-0000-7000-8000-000000000002"


async def chunks(*pieces):
    for piece in pieces:
        if isinstance(piece, Exception):
            raise piece
        yield piece


async def put(store, name, content):
    async with store.drafts() as drafts:
        assert await drafts.place({name: await drafts.write(Target(name), chunks(content))}) == {}
