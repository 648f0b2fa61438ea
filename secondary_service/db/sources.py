"""Finding the blobs that others were copied from."""

from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import select

from shared.db.blob_rows import select_columns
from shared.db.columns import among, among_given
from shared.db.engine import AnyRow, Database
from shared.db.tables import blobs

_COPIES = select(blobs.c.id, blobs.c.attributes["copy_of"].astext.label("source")).where(
    among_given(blobs.c.id, "ids"), blobs.c.attributes.has_key("copy_of")
)


async def sources_of(db: Database, ids: Sequence[UUID]) -> dict[UUID, AnyRow]:
    """For each of these blobs that is a copy of one that the site knows, that one's id, state and file."""
    if not (copies := await db.fetch(_COPIES, ids=ids)):
        return {}
    named = among(blobs.c.id, [copy.source for copy in copies])
    known = {
        str(row.id): row for row in await db.fetch(select_columns("id", "state", "has_copy", "file_name").where(named))
    }
    return {copy.id: known[copy.source] for copy in copies if copy.source in known and copy.source != str(copy.id)}
