"""Locks that this site keeps against its primary's word."""

from sqlalchemy import func, select

from shared.db.blob_rows import HELD, OVERRIDDEN, OVERRIDDEN_UNTIL, of_its_state
from shared.db.engine import Connection
from shared.db.tables import blobs
from shared.units import count_of
from shared.wire.errors import printable
from shared.wire.status import Role, SiteProblem

_MOST_COUNTED = 1000
_some = select(blobs.c.type, blobs.c.key).where(OVERRIDDEN, of_its_state(HELD)).order_by(OVERRIDDEN_UNTIL)
_named = _some.limit(_MOST_COUNTED + 1).subquery().c
_SUMMARY = select(func.count(), func.min(_named.type + "/" + _named.key))
_ADVICE = {
    Role.PRIMARY: "Its database was changed by something other than geoblob. `geoblob lock` sets them again.",
    Role.SECONDARY: (
        "The primary has dropped or shortened them, so check its clock and who has changed its database. "
        "Then `geoblob stranded return` here gives it the blobs and their locks again."
    ),
}


async def problems(connection: Connection, role: Role) -> list[SiteProblem]:
    count, example = (await connection.execute(_SUMMARY)).one()
    if not count:
        return []
    amount = count_of(count, "blob") if count <= _MOST_COUNTED else f"over {_MOST_COUNTED:,} blobs"
    message = f"This site keeps the locks of {amount} by itself, such as {printable(example)}. {_ADVICE[role]}"
    return [SiteProblem(code="lock_overridden", message=message)]
