"""Changes to the product, which run inside the sites' processes."""

from unittest.mock import patch

from primary_service.blobs import batch
from primary_service.blobs.upload import always
from tests.support.damage import skip_until


def check_conditions_only_early():
    """An upload's condition is checked before its body is read, but not again in its commit."""
    commit = batch.commit

    async def commit_regardless(site, drafts, type, uploads, by):
        return await commit(site, drafts, type, [(each._replace(check=always), draft) for each, draft in uploads], by)

    patch.object(batch, "commit", commit_regardless).start()


def stay_fenced(switch):
    """A primary that has handed over waits to be told to follow. That draws out a moment of every planned failover."""
    skip_until("geoblob.failover.duties._follow_the_successor", switch)
