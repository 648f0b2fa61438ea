"""Upgrading or downgrading a site's database on an operator's command."""

import asyncio
from contextlib import aclosing

from pydantic import BaseModel

from geoblob.host.database import in_own_folder, role_to_run, with_database
from shared.db import migrate as revisions
from shared.db.engine import Database
from shared.settings import Settings
from shared.wire.status import Role


class Migration(BaseModel):
    role: Role
    before: str
    after: str


def migrate(settings: Settings, target: str) -> Migration:
    async def run(located: Settings, role: Role) -> Migration:
        async with aclosing(Database(located)) as db:
            before = await revisions.current(db)
            await revisions.migrate(db, target)
            return Migration(role=role, before=before, after=await revisions.current(db))

    with with_database(in_own_folder(settings), share=True) as located:
        return asyncio.run(run(located, role_to_run(located)))
