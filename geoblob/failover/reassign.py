"""Recording that a site has another role, term or primary."""

from typing import Any

from sqlalchemy import func, select, update

from shared.db.engine import Connection
from shared.db.role import RoleChanged
from shared.db.tables import identity
from shared.site import REASSIGNED, Site


async def reassign(connection: Connection, site: Site, **changes: Any) -> None:
    """Change the site's identity, and have each of its processes take it up anew once the transaction commits."""
    known = site.identity.reassignments
    unless_overtaken = update(identity).where(identity.c.reassignments == known)
    if not (await connection.execute(unless_overtaken.values(reassignments=known + 1, **changes))).rowcount:
        raise RoleChanged
    await connection.execute(select(func.pg_notify(REASSIGNED, "")))
