"""Holding small files in memory until enough have come to be worth writing at once."""

from collections.abc import Callable
from typing import Generic, TypeVar

from shared.store.drafts import Draft, Drafts, Target

Item = TypeVar("Item")


class SmallFiles(Generic[Item]):
    def __init__(self, drafts: Drafts, group_bytes: int, written: Callable[[Item, Draft], None]) -> None:
        self._drafts, self._group_bytes, self._written = drafts, group_bytes, written
        self._held: list[tuple[Item, Target, bytes]] = []
        self._bytes = 0

    async def add(self, item: Item, target: Target, content: bytes) -> None:
        self._held.append((item, target, content))
        self._bytes += len(content)
        if self._bytes >= self._group_bytes:
            await self.write()

    async def write(self) -> None:
        """Write all that is still held."""
        held, self._held, self._bytes = self._held, [], 0
        drafts = await self._drafts.write_many([(target, content) for _, target, content in held]) if held else []
        for (item, _, _), draft in zip(held, drafts, strict=True):
            self._written(item, draft)
