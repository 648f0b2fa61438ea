"""Imported once by the process that the sites and commands are forked from, so that none of them pays for this."""

import gc
import importlib
from functools import cache

import typer.main

from geoblob.cli.commands import app_for

_IMPORTED_LATE = """
    geoblob.host.serve geoblob.offline.adopt geoblob.offline.backup geoblob.offline.export geoblob.offline.check
    httpcore h11 anyio._backends._asyncio sqlalchemy.dialects.postgresql.asyncpg
    uvicorn.protocols.http.httptools_impl uvicorn.lifespan.off tests.support.damage
    geoblob.client.push_files geoblob.client.pull_files
"""
for name in _IMPORTED_LATE.split():
    importlib.import_module(name)

typer.main.get_command = cache(typer.main.get_command)
for name in typer.main.get_command(app_for()).commands:
    typer.main.get_command(app_for(name))
gc.freeze()  # else each fork's first collection would copy every page
