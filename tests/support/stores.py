"""Writing to a store directly."""

from contextlib import asynccontextmanager
from uuid import uuid4

from shared.store.drafts import Target, drafts_in
from shared.store.folder.store import FolderStore

OWNER = uuid4()
NAME, OTHER = "01a2b3c4-0000-7000-8000-000000000001", "01a2b3c4-0000-7000-8000-000000000002"


@asynccontextmanager
async def opened(root):
    """The store in this folder, as one more process would have it."""
    store = FolderStore(root, OWNER)
    store.root = root
    try:
        yield store
    finally:
        await store.close()


async def chunks(*pieces):
    for piece in pieces:
        if isinstance(piece, Exception):
            raise piece
        yield piece


async def sweep(store, *, drop=True):
    """Returns the partials that it found."""
    found = []

    async def useless(names):
        found.extend(names)
        return names if drop else []

    await store.sweep(useless)
    return found


async def put(store, name, content):
    async with drafts_in(store) as drafts:
        assert await drafts.place({name: await drafts.write(Target(name), chunks(content))}) == {}
