"""Imported once by the process that the sites and commands are forked from, so that none of them pays for this."""

import gc
import importlib

import typer.main

from geoblob.cli.main import app

_IMPORTED_LATE = """
    geoblob.host.serve geoblob.offline.adopt geoblob.offline.backup geoblob.offline.export geoblob.offline.check
    httpcore h11 anyio._backends._asyncio sqlalchemy.dialects.postgresql.asyncpg
    uvicorn.protocols.http.httptools_impl uvicorn.lifespan.off tests.support.damage
"""
for name in _IMPORTED_LATE.split():
    importlib.import_module(name)

_get_command, _command = typer.main.get_command, typer.main.get_command(app)
typer.main.get_command = lambda given: _command if given is app else _get_command(given)
gc.freeze()  # else each fork's first collection would copy every page
