"""The secondary's tables. `migrations_geo` builds them, and a test compares the two."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    Uuid,
    and_,
    func,
    select,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

from shared.db import tables as common
from shared.db.columns import Sha256, State, Time
from shared.db.migrate import History
from shared.db.schema import Schema
from shared.wire.blobs import SyncState
from shared.wire.replication import SMALL_BLOB

metadata = MetaData()

types = common.types_table("registry_types", metadata)
tokens = common.tokens_table("registry_tokens", metadata)
sites = common.sites_table("registry_sites", metadata)
requests = common.requests_table("registry_requests", metadata)
purges = common.purges_table("registry_purges", metadata)

identity = common.identity_table(
    "registry_identity",
    metadata,
    Column("primary_url", Text, nullable=False),
    Column("primary_name", Text),
    Column("cursor", Text),
    Column("controls", JSONB, nullable=False, server_default="{}"),
    Column("pruned_at", Time),  # by the primary's clock: the last order to prune that was carried out
    Column("scout_cursor", Text),
    Column("scout_position", BigInteger, nullable=False, server_default=text("0")),
    # How many times the feed has been read anew from its start, and whether that is going on.
    Column("listing", Integer, nullable=False, server_default=text("0")),
    Column("relisting", Boolean, nullable=False, server_default="false"),
    Column("position", BigInteger, nullable=False, server_default=text("0")),
    Column("primary_position", BigInteger, nullable=False, server_default=text("0")),
    Column("last_contact_at", Time),
    Column("caught_up_at", Time, nullable=False, server_default=func.now()),
)
# One row. It is not part of the identity, which is locked for as long as a page of the feed is being stored.
traffic = Table(
    "registry_traffic",
    metadata,
    Column("singleton", Boolean, CheckConstraint("singleton"), primary_key=True, server_default="true"),
    Column("downloaded_bytes", BigInteger, nullable=False, server_default=text("0")),
    # When the bytes so far will have been paid for, at the bandwidth limit.
    Column("busy_until", Time, nullable=False, server_default=func.now()),
)

counts = common.counts_table(
    "registry_counts",
    metadata,
    Column("wanted", Boolean, nullable=False),
    Column("state", State(SyncState), nullable=False),
    Column("stranded", Boolean, nullable=False),
)

_EXPECTED = "deleted_at IS NULL AND wanted"

registry = Table(
    "blob_registry",
    metadata,
    *common.blob_columns("blob_registry"),
    Column("wanted", Boolean, nullable=False),
    Column("listing", Integer, nullable=False, server_default=text("0")),  # the last one that named the blob
    Column("stranded_at", Time),  # a stranded blob has `deleted_at` but no `trashed_at`: not live, and never purged
    Column("has_copy", Boolean, nullable=False, server_default="false"),
    Column("state", State(SyncState), nullable=False, server_default=text("0")),
    Column("retry_count", Integer, nullable=False, server_default=text("0")),
    Column("retry_at", Time),
    Column("last_synced_at", Time),
    Column("last_sync_failure", String(common.FAILURE_LENGTH)),
    Column("lease_token", Uuid),
    Column("lease_expires_at", Time),
    Column("arrived_bytes", BigInteger),  # on one started row of each running batch: how much of the batch is here
    *common.verification_columns(
        "blob_registry",
        stored="state = 2",
        expected=_EXPECTED,
        failure="coalesce(last_sync_failure, verification_failure)",
    ),
    Column("checksum_mismatch", Boolean, nullable=False, server_default="false"),
    Column("verification_checksum_mismatched", Sha256),
    # The download lanes' claims.
    common.partial_index(
        "blob_registry_small_sync", "position", where=f"state = 0 AND {_EXPECTED} AND size <= {SMALL_BLOB}"
    ),
    common.partial_index(
        "blob_registry_large_sync", "position", where=f"state = 0 AND {_EXPECTED} AND size > {SMALL_BLOB}"
    ),
    common.partial_index("blob_registry_failed_sync", "retry_at", where=f"state = 3 AND {_EXPECTED}"),
    common.partial_index(
        "blob_registry_large_retry", "retry_at", where=f"state = 3 AND {_EXPECTED} AND size > {SMALL_BLOB}"
    ),
    # Listing and returning stranded blobs.
    common.partial_index("blob_registry_stranded", "type", "key", "id", where="stranded_at IS NOT NULL"),
    # Finding leases that ran out.
    common.partial_index("blob_registry_sync_lease", "lease_expires_at", where="state = 1"),
)

SCHEMA = Schema(
    blobs=registry,
    states=registry,
    types=types,
    tokens=tokens,
    sites=sites,
    identity=identity,
    counts=counts,
    requests=requests,
    purges=purges,
    expected=and_(registry.c.deleted_at.is_(None), registry.c.wanted),
    held=registry.c.has_copy,
    failure=func.coalesce(registry.c.last_sync_failure, registry.c.verification_failure),
    informed_until=select(identity.c.caught_up_at).scalar_subquery(),
)
HISTORY = History("migrations_geo", "alembic_version_geo")
