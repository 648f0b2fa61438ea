"""Finding a blob's twins: the others that have its bytes."""

from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import ColumnElement, Executable, Select, Text, bindparam, func, literal_column, or_, select, true
from sqlalchemy.dialects.postgresql import ARRAY

from shared.db.blob_rows import FILE_NAME, IN_TRASH, KEPT
from shared.db.columns import Literals, from_hex, to_hex, unindexed
from shared.db.engine import Database
from shared.db.tables import blobs, states
from shared.wire.access import Grant
from shared.wire.blobs import VerificationState

_state, _blob = states.c, blobs.c
_GOOD_COPY = (
    _state.has_copy,
    _state.size > literal_column("0"),
    unindexed(_state.verification_failure.is_(None), ~_state.suspect),
)
_OF_TYPES = _state.type == func.any(bindparam("types", type_=ARRAY(Text)))
_ASKED = func.unnest(bindparam("sha256s", type_=Literals(Text))).table_valued("hex").render_derived()
_MOST_LOOKED_AT = 32
"""Of a blob's twins, which may be millions. Missing one costs an upload, or leaves it to the schedule."""


class Twin(NamedTuple):
    id: UUID
    file_name: str
    size: int
    sha256: str


async def twins_of(db: Database, sha256s: Collection[str], reader: Grant | None = None) -> dict[str, Twin]:
    """For each checksum, one good copy at this site, if there is one. With `reader`, one that this token may read."""
    if not sha256s:
        return {}
    reach: dict[str, object] = {"start": reader.prefix and f"{reader.prefix}/"} if reader else {}
    reach |= {"types": reader.types} if reader and reader.types is not None else {}
    found = await db.fetch(_twins(*reach), sha256s=[*sha256s], **reach)
    return {twin.sha256: twin for twin in map(Twin._make, found)}


async def verified_twins(db: Database, sha256s: Collection[str]) -> list[UUID]:
    """Some of the copies with these checksums that have passed their last verification."""
    passed = unindexed(_state.verification_state == VerificationState.SUCCEEDED, _state.deleted_at.is_(None))
    ids = _copies(passed).limit(_MOST_LOOKED_AT).lateral()
    return [id for (id,) in await db.fetch(select(ids.c.id).select_from(_ASKED.join(ids, true())), sha256s=[*sha256s])]


def _copies(*only: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    columns = _state.id, FILE_NAME.label("file_name"), _state.size, to_hex(_state.checksum).label("sha256")
    copies = select(*columns).where(_state.checksum == from_hex(_ASKED.c.hex), *_GOOD_COPY, *only)
    return copies.order_by(_state.checksum, _state.type).correlate(_ASKED)


@cache
def _twins(*limits: str) -> Executable:
    """`limits` names the parameters that bound the reader's reach."""
    copies = _copies(*[_OF_TYPES] * ("types" in limits))
    if "start" in limits:
        some = copies.limit(_MOST_LOOKED_AT).lateral()
        is_under = func.starts_with(_blob.key.concat("/"), bindparam("start", type_=Text))
        is_served = select(unindexed(or_(KEPT, IN_TRASH), is_under)).where(_blob.id == some.c.id)
        copies = select(some).where(is_served.scalar_subquery())
    twin = copies.limit(1).lateral()
    return select(twin).select_from(_ASKED.join(twin, true()))
