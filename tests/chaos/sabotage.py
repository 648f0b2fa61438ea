"""Ways to break the product on purpose, to show that the audit can fail. Each runs inside both sites' processes."""

import json
from unittest.mock import AsyncMock, patch

from primary_service import lfs
from primary_service.blobs import locking
from primary_service.replication import changes, waiting
from secondary_service.db import registry
from shared.db import events
from shared.work import verifier


def trusting_verifier():
    """Verification succeeds whatever is in the store."""
    judge = verifier._judge
    patch.object(verifier, "_judge", lambda job, reading: judge(job, job.checksum)).start()


def skipping_feed():
    """The feed leaves out one change in twenty."""
    poll = changes.poll

    async def poll_most(*arguments):
        page = json.loads(await poll(*arguments))
        return json.dumps(page | {"items": [change for change in page["items"] if change["position"] % 20]})

    patch.object(changes, "poll", poll_most).start()


def ignored_deletes():
    """The secondary applies overwrites, but no deletes."""
    apply_page = registry.apply_page

    async def apply_without_deletes(db, page, *arguments):
        items = [change for change in page.items if change.replaced or not change.deleted_at]
        return await apply_page(db, page.model_copy(update={"items": items}), *arguments)

    patch.object(registry, "apply_page", apply_without_deletes).start()


def yielding_locks():
    """An admin can bypass a compliance lock, as if it were a governance lock."""
    require = locking._require_no_weakening

    def require_unless_bypassed(*arguments, bypass):
        if not bypass:
            require(*arguments, bypass=bypass)

    patch.object(locking, "_require_no_weakening", require_unless_bypassed).start()


def dropped_versions():
    """The secondary takes a version without a lock for a deleted blob, and so purges it."""
    apply_page = registry.apply_page

    async def apply_without_versions(db, page, *arguments):
        items = [each if each.lock_mode else each.model_copy(update={"is_version": False}) for each in page.items]
        return await apply_page(db, page.model_copy(update={"items": items}), *arguments)

    patch.object(registry, "apply_page", apply_without_versions).start()


def careless_door():
    """Git LFS stores an object without comparing it with its name."""
    upload = lfs.Upload
    patch.object(lfs, "Upload", lambda *arguments, digests=None, **more: upload(*arguments, **more)).start()


def obedient_locks():
    """A secondary takes the primary's word that a compliance lock is gone."""
    with patch.object(registry, "_own_locks", lambda news: {"promised_until": news.promised_until}):
        patch.object(registry, "_UPSERT", registry._upsert().returning(registry._state.id)).start()


def hasty_answers():
    """A write that should wait for a copy is acknowledged at once."""
    patch.object(waiting, "until_verified", AsyncMock()).start()


def silent_deletes():
    """Deletes leave no event."""
    patch.object(events, "record_of_blobs", AsyncMock()).start()


_ALL = (trusting_verifier, skipping_feed, ignored_deletes, yielding_locks, dropped_versions)
_ALL += (careless_door, obedient_locks, hasty_answers, silent_deletes)
SABOTAGES = {each.__name__.replace("_", "-"): each for each in _ALL}
