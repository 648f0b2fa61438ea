"""The columns, indexes and tables that both roles have, each under its own names."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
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
from shared.wire.blobs import VerificationState
from shared.wire.replication import SMALL_BLOB

FAILURE_LENGTH = 255
_IN_TRASH = "trashed_at IS NOT NULL AND purged_at IS NULL"


def partial_index(name: str, *on: str, where: str, unique: bool = False) -> Index:
    columns = (text(part) if " " in part else part for part in on)
    return Index(name, *columns, unique=unique, postgresql_where=text(where))


def blob_columns(table: str) -> list[SchemaItem]:
    return [
        Column("id", Uuid, primary_key=True),
        Column("type", Name, nullable=False),
        Column("key", Name, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("checksum", Sha256, nullable=False),
        Column("content_type", Text, nullable=False),
        Column("metadata", JSONB, nullable=False),
        Column("modified_at", Time),
        Column("created_at", Time, nullable=False),
        Column("created_by", Text, nullable=False),
        Column("deleted_at", Time),
        Column("deleted_by", Text),
        Column("replaced", Boolean, nullable=False, server_default="false"),
        Column("revision", Integer, nullable=False, server_default=text("1")),
        Column("changed_at", Time, nullable=False),
        Column("position", BigInteger),
        # These two are each site's own: when it learned of the delete, and when it removed the bytes.
        Column("trashed_at", Time),
        Column("purged_at", Time),
        # One live blob per key; reads and listings.
        partial_index(f"{table}_live_key", "type", "key", where="deleted_at IS NULL", unique=True),
        # A key's last tombstone.
        partial_index(f"{table}_deleted_key", "type", "key", "deleted_at", where="deleted_at IS NOT NULL"),
        # Listing the trash, and purging it.
        partial_index(f"{table}_trash", "type", "key", "id", where=_IN_TRASH),
        partial_index(f"{table}_purge", "trashed_at", where=_IN_TRASH),
    ]


def verification_columns(
    table: str, *, stored: str = "", expected: str, failure: str = "verification_failure"
) -> list[SchemaItem]:
    """The keywords are SQL for the rows whose bytes are in place, those the site should hold, and what is wrong."""
    state = f"{stored} AND verification_state" if stored else "verification_state"
    return [
        Column("generation", Integer, nullable=False, server_default=text("0")),
        Column("verification_state", State(VerificationState), nullable=False, server_default=text("0")),
        Column("verification_started_at", Time),
        Column("verified_at", Time),
        Column("verification_retry_at", Time),
        Column("verification_retry_count", Integer, nullable=False, server_default=text("0")),
        Column("verification_checksum", Sha256),
        Column("verification_failure", String(FAILURE_LENGTH)),
        Column("verification_lease_token", Uuid),
        Column("verification_lease_expires_at", Time),
        Column("unverified_since", Time, server_default=func.now()),
        Column("suspect", Boolean, nullable=False, server_default="false"),  # it looked wrong, and awaits its verdict
        # Geo's three, for the verifier's claims.
        partial_index(f"{table}_pending_verification", "verified_at NULLS FIRST", where=f"{state} = 0"),
        partial_index(f"{table}_failed_verification", "verification_retry_at NULLS FIRST", where=f"{state} = 3"),
        partial_index(f"{table}_needs_verification", "verification_state", where=f"{state} IN (0, 3)"),
        # Claiming large blobs without wading through the small ones.
        partial_index(
            f"{table}_large_verification", "verified_at NULLS FIRST", where=f"{state} = 0 AND size > {SMALL_BLOB}"
        ),
        partial_index(
            f"{table}_large_reverification",
            "verification_retry_at NULLS FIRST",
            where=f"{state} = 3 AND size > {SMALL_BLOB}",
        ),
        # Naming the failures without wading through the blobs that merely wait.
        partial_index(f"{table}_failing", "unverified_since", where=f"{expected} AND {failure} IS NOT NULL"),
        # Finding leases that ran out.
        partial_index(f"{table}_verification_lease", "verification_lease_expires_at", where="verification_state = 1"),
        # The two times in the status; the second also serves the schedule.
        partial_index(f"{table}_unverified", "unverified_since", where=f"{expected} AND unverified_since IS NOT NULL"),
        partial_index(f"{table}_verified", "type", "verified_at", where=f"{expected} AND verified_at IS NOT NULL"),
    ]


def types_table(name: str, metadata: MetaData) -> Table:
    return Table(
        name,
        metadata,
        Column("name", Name, primary_key=True),
        Column("replication_enabled", Boolean, nullable=False, server_default="true"),
        Column("expire_after", BigInteger),  # seconds
    )


def secret_columns() -> list[SchemaItem]:
    return [
        Column("token_hash", Sha256, nullable=False),
        Column("previous_hash", Sha256),
        Column("previous_until", Time),
    ]


def tokens_table(name: str, metadata: MetaData) -> Table:
    return Table(
        name,
        metadata,
        Column("name", Name, primary_key=True),
        *secret_columns(),
        Column("scope", Text, nullable=False),
        Column("types", ARRAY(Text)),
        Column("prefix", Text, nullable=False, server_default=""),
        Column("expires_at", Time),
        Column("created_at", Time, nullable=False, server_default=func.now()),
    )


def sites_table(name: str, metadata: MetaData, *own: SchemaItem) -> Table:
    """The columns of a `Member`."""
    return Table(
        name,
        metadata,
        Column("name", Name, primary_key=True),
        *secret_columns(),
        Column("paired_hash", Sha256),  # of the token that --pair last named
        Column("controls", JSONB, nullable=False, server_default="{}"),
        Column("created_at", Time, nullable=False, server_default=func.now()),
        Column("url", Text),
        Column("site_id", Uuid),
        *own,
    )


def identity_table(name: str, metadata: MetaData, *own: SchemaItem) -> Table:
    """One row, made when the site first runs. Its presence records the site's role."""
    return Table(
        name,
        metadata,
        Column("singleton", Boolean, CheckConstraint("singleton"), primary_key=True, server_default="true"),
        Column("site_id", Uuid, nullable=False, server_default=func.gen_random_uuid()),
        Column("name", Text, nullable=False),
        Column("created_at", Time, nullable=False, server_default=func.now()),
        Column("cluster_id", Uuid),
        Column("epoch", Integer, nullable=False, server_default=text("0")),
        Column("term_id", Uuid),
        Column("checkpoint", BigInteger, nullable=False, server_default=text("0")),
        Column("confirmed_checkpoint", BigInteger, nullable=False, server_default=text("0")),
        Column("restored_at", Time),
        Column("rewound_at", Time),  # when a forced promotion or a relisting last took versions of keys away
        Column("rechecked_at", Time, nullable=False, server_default=func.now()),
        # From the first `promote` or `follow` on, what is recorded wins over the flags.
        Column("reassignments", Integer, nullable=False, server_default=text("0")),
        Column("first_role", Text, nullable=False),
        Column("site_token", Text),  # what it presents to other sites, unless that is a setting
        *own,
    )


def requests_table(name: str, metadata: MetaData) -> Table:
    """Requests that go through many blobs, each with the last key that it has reached."""
    return Table(
        name,
        metadata,
        Column("id", BigInteger, Identity(), primary_key=True),
        Column("action", Text, nullable=False),
        Column("selection", JSONB, nullable=False),
        Column("after_type", Name, nullable=False, server_default=""),
        Column("after_key", Name, nullable=False, server_default=""),
        Column("count", BigInteger, nullable=False, server_default=text("0")),
        Column("finished_at", Time),
    )


def purges_table(name: str, metadata: MetaData) -> Table:
    """Files whose purge has committed, and that are still to be unlinked."""
    return Table(name, metadata, Column("file_name", Name, primary_key=True))


def counts_table(name: str, metadata: MetaData, *groups: SchemaItem) -> Table:
    """Triggers append a delta for each statement that changes live blobs; a group's count is the sum of its rows."""
    return Table(
        name,
        metadata,
        Column("type", Name, nullable=False),
        *groups,
        Column("verdict", SmallInteger, nullable=False),
        Column("rechecking", Boolean, nullable=False),
        Column("cause", Text),
        Column("count", BigInteger, nullable=False),
        Column("bytes", BigInteger, nullable=False),
    )
