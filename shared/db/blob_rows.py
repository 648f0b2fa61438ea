"""A blob as its two rows, in `blobs` and `blob_states`: the conditions that it can be in, and selecting from both."""

from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, Text, Update, and_, case, func, select, update

from shared.db.columns import Time, unindexed
from shared.db.tables import blobs, identity, states

_blob, _state = blobs.c, states.c

LIVE = _blob.deleted_at.is_(None)
EXPECTED = and_(_state.deleted_at.is_(None), _state.wanted)
"""Live, and not excluded: the site should hold it."""
EXCLUDED = and_(_state.deleted_at.is_(None), ~_state.wanted)
IN_TRASH = and_(_blob.trashed_at.is_not(None), _blob.purged_at.is_(None))
"""Deleted or pruned, and not purged yet."""
UNDECIDED = and_(_blob.deleted_at.is_not(None), _blob.trashed_at.is_(None))
"""Neither live nor deleted by a primary: stranded, or displaced while its own tombstone is still on the way."""
STRANDED = and_(UNDECIDED, unindexed(_state.stranded_at.is_not(None)))

HELD = unindexed(_state.has_copy)
"""There is a copy here."""
READABLE = unindexed(_state.has_copy, _state.verification_failure.is_(None))
FAILURE = func.coalesce(_state.last_sync_failure, _state.verification_failure)
"""What is wrong with the blob at this site, if anything."""

FILE_NAME = _state.id.cast(Text) + case((_state.generation > 0, "." + _state.generation.cast(Text)), else_="")
"""The blob's name in the store: its id, and a suffix if it has come back after a purge."""

_rewound_at = select(func.greatest(identity.c.restored_at, identity.c.rewound_at)).scalar_subquery()
_COLUMNS: dict[str, ColumnElement[Any]] = {
    **_state,
    **_blob,
    "sha256": _blob.checksum,
    "file_name": FILE_NAME,
    "readable": READABLE,
    "failure": FAILURE,
    "expected": EXPECTED,
    # When the key got this blob or description. It never goes back, though a restore may bring old rows back.
    "last_modified": func.greatest(_blob.changed_at, _rewound_at, type_=Time),
}
# Every blob has a state. As an outer join, it is skipped when no column needs it, and is never walked first.
_BOTH = blobs.outerjoin(states, _state.id == _blob.id)


def select_columns(*names: str) -> Select[*tuple[Any, ...]]:
    return select(*(_COLUMNS[name].label(name) for name in names)).select_from(_BOTH)


def select_view(view: type[BaseModel]) -> Select[*tuple[Any, ...]]:
    """Select the columns that fill this model of a blob."""
    return select_columns(*view.model_fields)


def of_its_state(value: ColumnElement[Any]) -> ColumnElement[Any]:
    """A value from `blob_states`, for a statement that updates `blobs`."""
    return select(value).where(_state.id == _blob.id).correlate(blobs).scalar_subquery()


def with_states(change: Update, **more: Any) -> Update:
    """Extend an update that deletes or revives blobs to their states. The caller has locked those."""
    changed = change.returning(_blob.id, _blob.deleted_at).cte("changed")
    return update(states).where(_state.id == changed.c.id).values(deleted_at=changed.c.deleted_at, **more)
