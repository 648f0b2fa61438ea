"""Finding a blob's twins: the others that have its bytes."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import ColumnElement, Executable, Text, bindparam, func, literal_column, or_, select, true
from sqlalchemy.dialects.postgresql import ARRAY

from shared.db.blob_rows import FILE_NAME, IN_TRASH, KEPT
from shared.db.columns import Literals, from_hex, to_hex, unindexed
from shared.db.engine import Database
from shared.db.tables import blobs, states
from shared.wire.access import Grant

_state, _blob = states.c, blobs.c
_GOOD_COPY = (
    _state.has_copy,
    _state.size > literal_column("0"),
    unindexed(_state.verification_failure.is_(None), ~_state.suspect),
)
_OF_TYPES = _state.type == func.any(bindparam("types", type_=ARRAY(Text)))
_under_prefix = func.starts_with(_blob.key.concat("/"), bindparam("start", type_=Text))
_served = select(unindexed(or_(KEPT, IN_TRASH), _under_prefix)).where(_blob.id == _state.id)
_READABLE = _served.correlate(states).scalar_subquery()


class Twin(NamedTuple):
    id: UUID
    file_name: str
    size: int
    sha256: str


async def twins_of(db: Database, sha256s: Collection[str], reader: Grant | None = None) -> dict[str, Twin]:
    """For each checksum, one good copy at this site, if there is one. With `reader`, one that this token may read."""
    if not sha256s:
        return {}
    if not reader:
        found = await db.fetch(_twins(), sha256s=[*sha256s])
    else:
        reach = {"start": reader.prefix and f"{reader.prefix}/"} | (
            {"types": reader.types} if reader.types is not None else {}
        )
        found = await db.fetch(
            _twins(_READABLE, *[_OF_TYPES] * (reader.types is not None)), sha256s=[*sha256s], **reach
        )
    return {twin.sha256: twin for twin in map(Twin._make, found)}


@cache
def _twins(*only: ColumnElement[bool]) -> Executable:
    asked = func.unnest(bindparam("sha256s", type_=Literals(Text))).table_valued("hex").render_derived()
    columns = _state.id, FILE_NAME.label("file_name"), _state.size, to_hex(_state.checksum).label("sha256")
    first = select(*columns).where(_state.checksum == from_hex(asked.c.hex), *_GOOD_COPY, *only)
    twin = first.order_by(_state.checksum, _state.type).limit(1).lateral()
    return select(twin).select_from(asked.join(twin, true()))
