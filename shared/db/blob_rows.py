"""A blob as its two rows, in `blobs` and `blob_states`: the conditions that it can be in, and selecting from both."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, Text, Update, and_, case, func, literal_column, or_, select, update
from sqlalchemy.dialects.postgresql import array

from shared.db.columns import Time, unindexed
from shared.db.tables import LOCK_END, OVERRIDDEN_LOCK_END, blobs, identity, states

_blob, _state = blobs.c, states.c

LIVE = _blob.deleted_at.is_(None)
VERSION = _blob.is_version
KEPT = or_(LIVE, VERSION)
"""What the primary has not given up. Its state has no `deleted_at`."""
VERSION_OR_MARKER = or_(VERSION, _blob.is_marker)
EXPECTED = and_(_state.deleted_at.is_(None), _state.wanted)
"""Kept, and not excluded: the site should hold it."""
EXCLUDED = and_(_state.deleted_at.is_(None), ~_state.wanted)
IN_TRASH = and_(_blob.trashed_at.is_not(None), _blob.purged_at.is_(None))
"""Deleted or pruned, and not purged yet."""
NO_DELETE = 0
"""The revision of a tombstone that no primary made. If this site is promoted, whoever has the blob keeps it."""
UNDECIDED = and_(_blob.deleted_at.is_not(None), _blob.trashed_at.is_(None), ~VERSION)
"""Neither kept nor deleted by a primary: stranded, or displaced while its own tombstone is still on the way."""
STRANDED = and_(UNDECIDED, unindexed(_state.stranded_at.is_not(None)))

LOCKED = unindexed(literal_column(LOCK_END, Time) > func.now())
"""By this site's own clock."""
OVERRIDDEN_UNTIL = literal_column(f"({OVERRIDDEN_LOCK_END})", Time)
OVERRIDDEN = and_(_blob.purged_at.is_(None), func.now() < OVERRIDDEN_UNTIL)
"""Still locked here, although the primary has deleted it, forgotten it or its lock, or weakened a compliance lock."""

HELD = unindexed(_state.has_copy)
"""There is a copy here."""
READABLE = unindexed(_state.has_copy, _state.verification_failure.is_(None))
FAILURE = func.coalesce(_state.last_sync_failure, _state.verification_failure)
"""What is wrong with the blob at this site, if anything."""

FILE_NAME = _state.id.cast(Text) + case((_state.generation > 0, "." + _state.generation.cast(Text)), else_="")
"""The blob's name in the store: its id, and a suffix if it has come back after a purge."""

GIVEN_UP_AT = case((~VERSION, _blob.deleted_at)).label("deleted_at")
"""The `deleted_at` of the blob's state."""

REWOUND_AT = select(func.greatest(identity.c.restored_at, identity.c.rewound_at)).scalar_subquery()
"""When a restore, a forced promotion or a relisting last took changes away from this site."""
_COLUMNS: dict[str, ColumnElement[Any]] = {
    **_state,
    **_blob,
    "sha256": _blob.checksum,
    "file_name": FILE_NAME,
    "readable": READABLE,
    "failure": FAILURE,
    "expected": EXPECTED,
    "locked": LOCKED,
    "live_since": func.coalesce(_blob.gaps[func.cardinality(_blob.gaps)], _blob.created_at),
    "missing": and_(~KEPT, ~HELD),
    # When the key got this blob or description. It never goes back, though a restore may bring old rows back.
    "last_modified": func.greatest(_blob.changed_at, REWOUND_AT, type_=Time),
}
# Every blob has a state. As an outer join, it is skipped when no column needs it, and is never walked first.
_BOTH = blobs.outerjoin(states, _state.id == _blob.id)


def select_columns(*names: str) -> Select[*tuple[Any, ...]]:
    return select(*(_COLUMNS[name].label(name) for name in names)).select_from(_BOTH)


def select_view(view: type[BaseModel], **own: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    """Select the columns that fill this model of a blob. `own` gives those that mean something else in it."""
    columns = _COLUMNS | own
    return select(*(columns[name].label(name) for name in view.model_fields)).select_from(_BOTH)


def revived(now: datetime | ColumnElement[datetime]) -> dict[str, Any]:
    """The values that make a deleted blob live, and record for how long it was away."""
    gap = array([_blob.deleted_at, func.greatest(_blob.deleted_at, now)])
    live = {"deleted_at": None, "trashed_at": None, "deleted_by": None, "replaced": False, "is_version": False}
    return live | {"gaps": func.array_cat(_blob.gaps, gap)}


def promised_by(mode: ColumnElement[Any], until: ColumnElement[Any]) -> ColumnElement[Any]:
    """The `promised_until` that a lock leads to."""
    return case((mode == literal_column("'compliance'"), until))


def of_its_state(value: ColumnElement[Any]) -> ColumnElement[Any]:
    """A value from `blob_states`, for a statement that updates `blobs`."""
    return select(value).where(_state.id == _blob.id).correlate(blobs).scalar_subquery()


def with_states_that_differ(change: Update, **more: Any) -> Update:
    """Like `with_states`, but only where the blob enters or leaves the trash. A version's state is a live blob's."""
    changed = change.returning(_blob.id, GIVEN_UP_AT).cte("changed")
    differs = unindexed(_state.deleted_at.is_distinct_from(changed.c.deleted_at))
    return update(states).where(_state.id == changed.c.id, differs).values(deleted_at=changed.c.deleted_at, **more)


def with_states(change: Update, **more: Any) -> Update:
    """Extend an update that deletes or revives blobs to their states. The caller has locked those."""
    changed = change.returning(_blob.id, GIVEN_UP_AT).cte("changed")
    return update(states).where(_state.id == changed.c.id).values(deleted_at=changed.c.deleted_at, **more)
