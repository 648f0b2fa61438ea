"""Applying `keep_versions` and S3's lifecycle rules. No index can find what their filters select, so it walks."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from sqlalchemy import func, select

from primary_service.blobs.expiry import EXPIRY, TRUSTED
from primary_service.db import blobs
from primary_service.db.blobs import Holder
from primary_service.db.keys import LockedKeys
from primary_service.site import Primary
from shared.db import history, uploads
from shared.db.history import Entry
from shared.db.key_walk import KeyRange
from shared.db.lifecycle import Rule, rules_of
from shared.upkeep.marker import checkpoint
from shared.wire.admin import TypeRecord
from shared.wire.errors import FENCE_ERRORS, GeoblobError
from shared.wire.events import Kind

_BATCH = 500
_REST = 50
"""After a batch with nothing to do, the walk rests this many times as long as it took."""


async def apply_rules(site: Primary) -> None:
    for type in await site.catalog.types():
        try:
            if type.keep_versions or type.attributes.get("lifecycle"):
                await _apply_to(site, type)
        except GeoblobError as error:
            if error.code not in (*FENCE_ERRORS, "unknown_type"):
                raise


async def _apply_to(site: Primary, type: TypeRecord) -> None:
    [(now, is_trusted)] = await site.db.fetch(select(func.now(), TRUSTED))
    rules = [rule for rule in rules_of(type) if rule.enabled]
    for rule in rules:
        if rule.abort_uploads_after and await uploads.abort(site.db, type.name, rule.prefix, rule.abort_uploads_after):
            site.to_purge.wake()
    if not is_trusted:
        return
    judge = _Judge(rules, now)
    kinds = history.WITH_MARKERS if any(map(_needs_live_blobs, rules)) else history.WITHOUT_LIVE
    started = time.monotonic()
    async for batch in history.batches(site.db, type.name, KeyRange(""), _BATCH, kinds):
        if due := [each for entry in batch for each in judge.due_with(entry)]:
            if not await _remove(site, type, due):
                return
        elif len(batch) == _BATCH:
            await asyncio.sleep(min(_REST * (time.monotonic() - started), 5))
        started = time.monotonic()
    await _remove(site, type, judge.lone_markers)


def _needs_live_blobs(rule: Rule) -> bool:
    """Whether the walk must look at live blobs for this rule. `expiry.py` applies a whole type's `expire_after`."""
    return bool(rule.expire_at or (rule.expire_after and "expire_after" not in rule.settings))


class _Judge:
    """Says what is due, given each key's entries newest first."""

    def __init__(self, rules: Sequence[Rule], now: datetime) -> None:
        self._rules, self._now = rules, now
        self._key: str | None = None
        self._newer_versions = 0
        self.lone_markers: list[Entry] = []
        """The key's markers that are due, unless a version follows that they hide."""

    def due_with(self, entry: Entry) -> Iterator[Entry]:
        if entry.key != self._key:
            yield from self.lone_markers
            self._key, self._newer_versions, self.lone_markers = entry.key, 0, []
        tags = entry.attributes.get("tags") or {}
        rules = [rule for rule in self._rules if rule.selects(entry.key, entry.size, tags)]
        if not entry.deleted_at:
            if any(self._expires(rule, entry.changed_at) for rule in rules):
                yield entry
        elif entry.is_marker:
            if len(self.lone_markers) < _BATCH and any(self._clears(rule, entry.deleted_at) for rule in rules):
                self.lone_markers.append(entry)
        else:
            counting = (rule for rule in rules if self._newer_versions >= (rule.keep_newest or 0))
            if not entry.locked and any(self._is_older(entry.deleted_at, rule.keep_versions) for rule in counting):
                yield entry
            self._newer_versions, self.lone_markers = self._newer_versions + 1, []

    def _expires(self, rule: Rule, written_at: datetime) -> bool:
        return self._is_older(written_at, rule.expire_after) or bool(rule.expire_at and rule.expire_at <= self._now)

    def _clears(self, rule: Rule, marked_at: datetime) -> bool:
        return rule.expire_markers or self._expires(rule, marked_at) or self._is_older(marked_at, rule.keep_versions)

    def _is_older(self, since: datetime, seconds: int | None) -> bool:
        return seconds is not None and (self._now - since).total_seconds() > seconds


async def _remove(site: Primary, type: TypeRecord, due: Sequence[Entry]) -> bool:
    """Delete those that have not changed since they were judged. False if the rules no longer hold."""
    if not due:
        return True
    await checkpoint(site, advance=False)  # finds out a restore
    async with site.db.transaction() as connection:
        locked = await LockedKeys.lock(connection, type.name, [entry.key for entry in due], EXPIRY)
        if locked.type != type or not await connection.scalar(select(TRUSTED)):
            return False
        current = await history.named(connection, type.name, [(entry.key, entry.id) for entry in due])
        same = [entry for entry, now in zip(due, current, strict=True) if now and now.revision == entry.revision]
        await locked.read_holders(Holder, also_lock=[entry.id for entry in same])
        past = [entry.id for entry in same if entry.deleted_at]
        await blobs.trash(connection, past, locked.now, EXPIRY, replaced=False)
        await locked.record(Kind.VERSION_DELETED, past)
        await locked.delete({entry.key for entry in same if not entry.deleted_at})
    await site.after_batch()
    return True
