"""The primary's tables. `migrations_primary` builds them, and a test compares the two."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    MetaData,
    Table,
    Text,
    Uuid,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from shared.db import tables as common
from shared.db.columns import Name, Sha256, Time
from shared.db.migrate import History
from shared.db.schema import Schema
from shared.work.verification import verification_machine

metadata = MetaData()

types = common.types_table("blob_types", metadata)
tokens = common.tokens_table("tokens", metadata)
identity = common.identity_table(
    "primary_identity",
    metadata,
    Column("fence", JSONB(none_as_null=True)),
    # From its time as a secondary, for the next one.
    Column("downloaded_bytes", BigInteger, nullable=False, server_default=text("0")),
    Column("paired_hash", Sha256),
    Column("controls", JSONB, nullable=False, server_default="{}"),
)
counts = common.counts_table("blob_counts", metadata)
requests = common.requests_table("blob_requests", metadata)
purges = common.purges_table("blob_purges", metadata)

blobs = Table(
    "blobs",
    metadata,
    *common.blob_columns("blobs"),
    ForeignKeyConstraint(["type"], [types.c.name]),
    # The feed's pages.
    common.partial_index("blobs_feed", "position", where="position IS NOT NULL", unique=True),
    # The sequencer's work.
    common.partial_index("blobs_unnumbered", "changed_at", where="position IS NULL"),
    # Expiry. Waiting for the position spares each upload one of two entries.
    common.partial_index("blobs_expiry", "type", "changed_at", where="deleted_at IS NULL AND position IS NOT NULL"),
)

states = Table(
    "blob_states",
    metadata,
    Column("id", Uuid, ForeignKey(blobs.c.id), primary_key=True),
    # Copied from `blobs`, to spare claims and counts a join.
    Column("type", Name, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("checksum", Sha256, nullable=False),
    Column("deleted_at", Time),
    *common.verification_columns("blob_states", expected="deleted_at IS NULL"),
    Index("blob_states_verification_state", "verification_state"),
)

feed_marks = Table(
    "feed_marks",
    metadata,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("mark", Uuid, nullable=False, server_default=func.gen_random_uuid()),
)

sites = common.sites_table(
    "sites",
    metadata,
    Column("prune", JSONB),
    Column("last_contact_at", Time),
    Column("last_status", Text),
    Column("untold", Boolean, nullable=False, server_default="false"),  # of this site's promotion
    Column("rival", Boolean, nullable=False, server_default="false"),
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

SCHEMA = Schema(
    blobs=blobs,
    states=states,
    types=types,
    tokens=tokens,
    sites=sites,
    identity=identity,
    counts=counts,
    requests=requests,
    purges=purges,
    expected=states.c.deleted_at.is_(None),
    held=states.c.id.is_not(None),
    failure=states.c.verification_failure,
    informed_until=func.now(),
)
HISTORY = History("migrations_primary", "alembic_version_primary")
verification = verification_machine(states)
