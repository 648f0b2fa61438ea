"""Every table of a site, whatever its role. The two histories of migrations build them, and a test compares."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    MetaData,
    SmallInteger,
    String,
    Table,
    Text,
    Uuid,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB
from sqlalchemy.schema import SchemaItem

from shared.db.columns import Name, Sha256, State, Time
from shared.wire.blobs import SyncState, VerificationState
from shared.wire.replication import SMALL_BLOB

FAILURE_LENGTH = 255
_IN_TRASH = "trashed_at IS NOT NULL AND purged_at IS NULL"
_EXPECTED = "deleted_at IS NULL AND wanted"
_STORED = "state = 2 AND verification_state"
_LARGE = f"size > {SMALL_BLOB}"
_UNDECIDED = "deleted_at IS NOT NULL AND trashed_at IS NULL AND NOT is_version"
_LISTED = "is_version OR is_marker"
_ZERO = text("0")

LOCK_END = """CASE
    WHEN legal_hold OR forgotten_hold THEN 'infinity' ELSE greatest(retain_until, promised_until, forgotten_until)
END"""
OVERRIDDEN_LOCK_END = f"""CASE
    WHEN blobs.deleted_at IS NOT NULL AND NOT is_version AND (trashed_at IS NOT NULL OR NOT replaced) THEN {LOCK_END}
    WHEN forgotten_hold THEN 'infinity'
    WHEN lock_mode = 'compliance' AND retain_until >= promised_until THEN forgotten_until
    ELSE greatest(promised_until, forgotten_until)
END"""
"""Null, unless the blob was deleted or forgotten with its lock on, or its lock was weakened against the rules."""

metadata = MetaData()


def _index(name: str, *on: str, where: str, unique: bool = False) -> Index:
    columns = (text(part) if " " in part else part for part in on)
    return Index(name, *columns, unique=unique, postgresql_where=text(where))


def _singleton() -> SchemaItem:
    return Column("singleton", Boolean, CheckConstraint("singleton"), primary_key=True, server_default="true")


def _attributes() -> SchemaItem:
    return Column("attributes", JSONB, nullable=False, server_default="{}")


def _secret(table: str) -> list[SchemaItem]:
    return [
        Column("token_hash", Sha256, nullable=False),
        Column("previous_hash", Sha256),
        Column("previous_until", Time),
        Index(f"{table}_token_hash", "token_hash"),
        Index(f"{table}_previous_hash", "previous_hash"),
    ]


# The catalog: what the primary decides, and secondaries mirror.

blobs = Table(
    "blobs",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("type", Name, nullable=False),
    Column("key", Name, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("checksum", Sha256, nullable=False),
    Column("content_type", Text, nullable=False),
    Column("metadata", JSONB, nullable=False),
    _attributes(),
    Column("modified_at", Time),
    Column("created_at", Time, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("deleted_at", Time),
    Column("deleted_by", Text),
    Column("replaced", Boolean, nullable=False, server_default="false"),
    Column("revision", Integer, nullable=False, server_default=text("1")),
    Column("changed_at", Time, nullable=False),
    Column("position", BigInteger),
    # With `deleted_at`: it has lost its key but is kept, or it is one of S3's delete markers, which have no bytes.
    *(Column(name, Boolean, nullable=False, server_default="false") for name in ("is_version", "is_marker")),
    Column("versioned", Boolean, nullable=False, server_default="false"),  # if not, S3 calls its version `null`
    Column("gaps", ARRAY(Time, dimensions=1)),  # each earlier time that it lost its key, and that it got it back
    Column("lock_mode", Text),
    Column("retain_until", Time),
    Column("legal_hold", Boolean, nullable=False, server_default="false"),
    # The rest is each site's own. First, the latest end of a compliance lock that it has ever heard of.
    Column("promised_until", Time),
    # A governance lock and a legal hold that a restored or promoted primary does not know of. No admin has lifted them.
    Column("forgotten_until", Time),
    Column("forgotten_hold", Boolean, nullable=False, server_default="false"),
    # When it learned of the delete, and when it removed the bytes.
    Column("trashed_at", Time),
    Column("purged_at", Time),
    # One live blob per key; reads and listings.
    _index("blobs_live_key", "type", "key", where="deleted_at IS NULL", unique=True),
    # A key's last tombstone, and what it held at some time.
    _index("blobs_deleted_key", "type", "key", "deleted_at", where="deleted_at IS NOT NULL"),
    # Listing the trash, and purging it.
    _index("blobs_trash", "type", "key", "id", where=_IN_TRASH),
    _index("blobs_purge", "trashed_at", where=_IN_TRASH),
    # Stranded and displaced blobs.
    _index("blobs_undecided", "type", "key", "id", where=_UNDECIDED),
    # A key's versions and markers in their order, and the one that S3 calls `null`.
    _index("blobs_versions", "type", "key", "deleted_at", "id", where=_LISTED),
    _index("blobs_null_versions", "type", "key", where=f"({_LISTED}) AND NOT versioned"),
    _index(
        "blobs_overridden",
        f"({OVERRIDDEN_LOCK_END})",
        where=f"purged_at IS NULL AND ({OVERRIDDEN_LOCK_END}) IS NOT NULL",
    ),
    # The feed's pages. A row that an earlier primary numbered may share its position with another.
    _index("blobs_feed", "position", where="position IS NOT NULL"),
    # The sequencer's work.
    _index("blobs_unnumbered", "changed_at", where="position IS NULL"),
    # Expiry. Waiting for the position spares each upload one of two entries.
    _index("blobs_expiry", "type", "changed_at", where="deleted_at IS NULL AND position IS NOT NULL"),
)

types = Table(
    "blob_types",
    metadata,
    Column("name", Name, primary_key=True),
    Column("replication_enabled", Boolean, nullable=False, server_default="true"),
    Column("expire_after", BigInteger),  # seconds
    Column("wait_for_copies", Integer, nullable=False, server_default=_ZERO),
    Column("versioning", Boolean, nullable=False, server_default="false"),
    Column("keep_versions", BigInteger),  # seconds
    Column("retention", JSONB(none_as_null=True)),
    Column("public", Boolean, nullable=False, server_default="false"),
    _attributes(),
    Column("removed", Boolean, nullable=False, server_default="false"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Name, primary_key=True),
    *_secret("tokens"),
    Column("scope", Text, nullable=False),
    Column("types", ARRAY(Text)),
    Column("prefix", Text, nullable=False, server_default=""),
    Column("s3", Boolean, nullable=False, server_default="false"),
    Column("expires_at", Time),
    Column("created_at", Time, nullable=False, server_default=func.now()),
)

# On a primary, its secondaries. On a secondary, every site of the cluster.
sites = Table(
    "sites",
    metadata,
    Column("name", Name, primary_key=True),
    *_secret("sites"),
    Column("paired_hash", Sha256),  # of the token that --pair last named
    Column("controls", JSONB, nullable=False, server_default="{}"),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Column("url", Text),
    Column("site_id", Uuid),
    # The rest is only of use to a primary.
    Column("prune", JSONB(none_as_null=True)),
    Column("last_contact_at", Time),
    Column("last_status", Text),
    Column("receipt", JSONB(none_as_null=True)),
    Column("unnotified", Boolean, nullable=False, server_default="false"),  # it has not heard of this site's promotion
    Column("rival", Boolean, nullable=False, server_default="false"),
)

# Each pass of the sequencer: the last position that it gave out, and a random number that cursors repeat.
feed_passes = Table(
    "feed_passes",
    metadata,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("nonce", Uuid, nullable=False, server_default=func.gen_random_uuid()),
)

# The blobs that writers are waiting on, and the secondaries that have verified each.
waits = Table(
    "waits",
    metadata,
    Column("blob_id", Uuid, primary_key=True),
    Column("waiter", Uuid, primary_key=True),
    Column("confirmed_by", ARRAY(Text), nullable=False, server_default="{}"),
    Column("expires_at", Time, nullable=False),
)

# Multipart uploads that are not complete. Only the site that took them knows of them.
uploads = Table(
    "uploads",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("type", Name, nullable=False),
    Column("key", Name, nullable=False),
    Column("content_type", Text, nullable=False),
    Column("metadata", JSONB, nullable=False),
    Column("attributes", JSONB, nullable=False),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Column("created_by", Text, nullable=False),
    Column("active_at", Time, nullable=False, server_default=func.now()),
    Index("uploads_key", "type", "key", "id"),
)

upload_parts = Table(
    "upload_parts",
    metadata,
    Column("upload_id", Uuid, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("size", BigInteger, nullable=False),
    Column("digests", JSONB, nullable=False),
    # Its bytes are a file of its own in the store, or a range of a blob.
    Column("file_name", Name),
    Column("source_id", Uuid),
    Column("source_start", BigInteger),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Index("upload_parts_file", "file_name"),
)

# Who did what. A row holds up to 100 events of one change, so that a batch of writes pays for few rows.
events = Table(
    "events",
    metadata,
    Column("id", Uuid, primary_key=True, server_default=func.gen_random_uuid()),
    Column("serial", BigInteger, Identity(), nullable=False),  # orders the rows of one transaction
    Column("position", BigInteger),  # the microsecond at which a primary numbered it
    Column("epoch", Integer),  # that primary's
    Column("event", Text, nullable=False),
    Column("at", Time, nullable=False),
    Column("by", Text, nullable=False),
    Column("site", Text, nullable=False),
    Column("type", Text),
    Column("items", Text, nullable=False),  # a JSON array, with the rest of each event
    _index("events_log", "position", where="position IS NOT NULL"),
    _index("events_terms", "epoch", "position", where="position IS NOT NULL"),
    _index("events_unnumbered", "at", "serial", where="position IS NULL"),
)

webhooks = Table(
    "webhooks",
    metadata,
    Column("name", Name, primary_key=True),
    Column("url", Text, nullable=False),
    Column("events", ARRAY(Text)),
    Column("secret", Text, nullable=False),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Column("cursor", Text, nullable=False),  # of the last event that was delivered
    Column("failing_since", Time),
    Column("last_failure", Text),
)

# What a site tracks for itself.

# The state of this site's copy of each blob. It is apart from `blobs` because it is written several times as often.
states = Table(
    "blob_states",
    metadata,
    Column("id", Uuid, primary_key=True),
    # Copied from `blobs`, to spare claims and counts a join.
    Column("type", Name, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("checksum", Sha256, nullable=False),
    Column("deleted_at", Time),  # null for a version too, since that is kept like a live blob
    # What the feed last said. The defaults are those of a primary's own blob.
    Column("feed_position", BigInteger, nullable=False, server_default=_ZERO),  # the order of downloads
    Column("listing", Integer, nullable=False, server_default=_ZERO),  # the last one that named the blob
    Column("wanted", Boolean, nullable=False, server_default="true"),
    Column("stranded_at", Time),
    # Sync.
    Column("has_copy", Boolean, nullable=False, server_default="false"),
    Column("generation", Integer, nullable=False, server_default=_ZERO),  # rises with each purge
    Column("state", State(SyncState), nullable=False, server_default=_ZERO),
    Column("retry_count", Integer, nullable=False, server_default=_ZERO),
    Column("retry_at", Time),
    Column("last_synced_at", Time),
    Column("last_sync_failure", String(FAILURE_LENGTH)),
    Column("lease_token", Uuid),
    Column("lease_expires_at", Time),
    Column("arrived_bytes", BigInteger),  # on one started row of each running batch: how much of the batch is here
    # Verification.
    Column("verification_state", State(VerificationState), nullable=False, server_default=_ZERO),
    Column("verification_started_at", Time),
    Column("verified_at", Time),
    Column("verification_retry_at", Time),
    Column("verification_retry_count", Integer, nullable=False, server_default=_ZERO),
    Column("verification_checksum", Sha256),
    Column("verification_failure", String(FAILURE_LENGTH)),
    Column("verification_lease_token", Uuid),
    Column("verification_lease_expires_at", Time),
    Column("checksum_mismatch", Boolean, nullable=False, server_default="false"),
    Column("verification_checksum_mismatched", Sha256),
    Column("unverified_since", Time, server_default=func.now()),
    Column("suspect", Boolean, nullable=False, server_default="false"),  # it looked wrong, and awaits its verdict
    # The download lanes' claims.
    _index("blob_states_small_sync", "feed_position", where=f"state = 0 AND {_EXPECTED} AND size <= {SMALL_BLOB}"),
    _index("blob_states_large_sync", "feed_position", where=f"state = 0 AND {_EXPECTED} AND {_LARGE}"),
    _index("blob_states_failed_sync", "retry_at", where=f"state = 3 AND {_EXPECTED}"),
    _index("blob_states_large_retry", "retry_at", where=f"state = 3 AND {_EXPECTED} AND {_LARGE}"),
    # The verifier's claims. GitLab Geo has the same three indexes.
    _index("blob_states_pending_verification", "verified_at NULLS FIRST", where=f"{_STORED} = 0"),
    _index("blob_states_failed_verification", "verification_retry_at NULLS FIRST", where=f"{_STORED} = 3"),
    _index("blob_states_needs_verification", "verification_state", where=f"{_STORED} IN (0, 3)"),
    # Claiming large blobs without wading through the small ones.
    _index("blob_states_large_verification", "verified_at NULLS FIRST", where=f"{_STORED} = 0 AND {_LARGE}"),
    _index(
        "blob_states_large_reverification", "verification_retry_at NULLS FIRST", where=f"{_STORED} = 3 AND {_LARGE}"
    ),
    # Naming the failures without wading through the blobs that merely wait.
    _index(
        "blob_states_failing",
        "unverified_since",
        where=f"{_EXPECTED} AND coalesce(last_sync_failure, verification_failure) IS NOT NULL",
    ),
    # The receipt in a secondary's heartbeats.
    _index("blob_states_outstanding", "feed_position", where=f"{_EXPECTED} AND verified_at IS NULL"),
    # Finding bytes that are here already.
    _index("blob_states_twins", "checksum", "type", where="has_copy AND size > 0"),
    # Finding leases that ran out.
    _index("blob_states_sync_lease", "lease_expires_at", where="state = 1"),
    _index("blob_states_verification_lease", "verification_lease_expires_at", where="verification_state = 1"),
    # The two times in the status; the second also serves the schedule.
    _index("blob_states_unverified", "unverified_since", where=f"{_EXPECTED} AND unverified_since IS NOT NULL"),
    _index("blob_states_verified", "type", "verified_at", where=f"{_EXPECTED} AND verified_at IS NOT NULL"),
)

# One row, made when the site first runs.
identity = Table(
    "site_identity",
    metadata,
    _singleton(),
    Column("role", Text, nullable=False),
    Column("first_role", Text, nullable=False),
    Column("site_id", Uuid, nullable=False, server_default=func.gen_random_uuid()),
    Column("name", Text, nullable=False),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Column("cluster_id", Uuid),
    Column("epoch", Integer, nullable=False, server_default=_ZERO),
    Column("term_id", Uuid),
    Column("checkpoint", BigInteger, nullable=False, server_default=_ZERO),
    Column("confirmed_checkpoint", BigInteger, nullable=False, server_default=_ZERO),
    Column("restored_at", Time),
    Column("backed_up_at", Time),
    Column("rewound_at", Time),  # when a forced promotion or a relisting last took versions of keys away
    Column("rechecked_at", Time, nullable=False, server_default=func.now()),
    # From the first `promote` or `follow` on, what is recorded wins over the flags.
    Column("reassignments", Integer, nullable=False, server_default=_ZERO),
    Column("site_token", Text),  # what it presents to other sites, unless that is a setting
    Column("controls", JSONB, nullable=False, server_default="{}"),
    Column("attributes_since", BigInteger),  # the position after which blobs may have attributes
    # As a primary. A former one keeps its fence, which stops the processes that have not heard of the change.
    Column("fence", JSONB(none_as_null=True)),
    Column("paired_hash", Sha256),  # from its time as a secondary, for the next one
    # As a secondary.
    Column("primary_url", Text),
    Column("primary_name", Text),
    Column("cursor", Text),
    Column("position", BigInteger, nullable=False, server_default=_ZERO),
    Column("primary_position", BigInteger, nullable=False, server_default=_ZERO),
    Column("lookahead_cursor", Text),
    Column("lookahead_position", BigInteger, nullable=False, server_default=_ZERO),
    # How many times the feed has been read anew from its start, and whether that is going on.
    Column("listing", Integer, nullable=False, server_default=_ZERO),
    Column("relisting", Boolean, nullable=False, server_default="false"),
    Column("read_without_attributes", BigInteger, nullable=False, server_default=_ZERO),  # how far 0.1.0 had read
    # Of a forwarded write, until the site shows it.
    Column("written_position", BigInteger, nullable=False, server_default=_ZERO),
    Column("torn_position", BigInteger),  # of the last page that was torn
    Column("pruned_at", Time),  # by the primary's clock: the last order to prune that was carried out
    Column("last_contact_at", Time),
    Column("caught_up_at", Time, nullable=False, server_default=func.now()),
)

# One row. It is not part of the identity, which is locked for as long as a page of the feed is being stored.
traffic = Table(
    "registry_traffic",
    metadata,
    _singleton(),
    Column("downloaded_bytes", BigInteger, nullable=False, server_default=_ZERO),
    # When the bytes so far will have been paid for, at the bandwidth limit.
    Column("busy_until", Time, nullable=False, server_default=func.now()),
)

# Requests that go through many blobs, each with the last key that it has reached.
requests = Table(
    "blob_requests",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("action", Text, nullable=False),
    Column("selection", JSONB, nullable=False),
    Column("after_type", Name, nullable=False, server_default=""),
    Column("after_key", Name, nullable=False, server_default=""),
    Column("after_version", Uuid),  # set once it is past the live blobs
    Column("after_time", Time),
    Column("count", BigInteger, nullable=False, server_default=_ZERO),
    Column("finished_at", Time),
)

# Files whose purge has committed, and that are still to be unlinked.
purges = Table("blob_purges", metadata, Column("file_name", Name, primary_key=True))

# Triggers append a delta for each statement that changes kept or stranded blobs. A group's count is its rows' sum.
deltas = Table(
    "blob_counts",
    metadata,
    Column("type", Name, nullable=False),
    Column("stranded", Boolean, nullable=False),
    Column("wanted", Boolean, nullable=False),
    Column("state", State(SyncState), nullable=False),
    Column("verdict", SmallInteger, nullable=False),
    Column("rechecking", Boolean, nullable=False),
    Column("cause", Text),
    Column("count", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
)

# What a primary has asked of every site: an audit or a reverify. `task`, `report` and `result` are JSON.
orders = Table(
    "orders",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("task", Text, nullable=False),
    Column("by", Text, nullable=False),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Column("closed_at", Time),
    Column("result", Text),
    Index("orders_by_age", "kind", "created_at"),
    _index("orders_open", "created_at", where="closed_at IS NULL"),
)

order_parts = Table(
    "order_parts",
    metadata,
    Column("order_id", Uuid, ForeignKey(orders.c.id, ondelete="CASCADE"), primary_key=True),
    Column("site", Name, primary_key=True),
    Column("report", Text),
    Column("heard_at", Time),
    Column("is_done", Boolean, nullable=False, server_default="false"),
)

# One row: what a primary has made of the events so far.
watch_notes = Table("watch_notes", metadata, _singleton(), Column("notes", JSONB, nullable=False))

# For each minute of the last day: a secondary's longest lag, and the first and last total of its downloads.
lag_samples = Table(
    "lag_samples",
    metadata,
    Column("minute", Time, primary_key=True),
    Column("site", Name, primary_key=True),
    Column("lag_seconds", Double, nullable=False),
    Column("first_bytes", BigInteger, nullable=False),
    Column("last_bytes", BigInteger, nullable=False),
)
