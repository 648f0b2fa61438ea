"""Databases on one real PostgreSQL."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import asyncpg

from tests.support.machine import geoblob


def sql(url, statement, *arguments):
    """Works from plain and from async tests."""

    async def run():
        connection = await asyncpg.connect(url)
        try:
            return [tuple(row) for row in await connection.fetch(statement, *arguments)]
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()


class Postgres:
    def __init__(self, url):
        self.url = url
        self._migrated = None

    def url_of(self, name):
        return f"{self.url.rpartition('/')[0]}/{name}?sslmode=disable"

    def new_database(self, copy_of=None):
        name = f"test_{secrets.token_hex(6)}"
        template = _name_in(copy_of) if copy_of else "template0"
        sql(self.url, f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url_of(name)

    def new_migrated_database(self):
        """As the migrations leave it. They run once, since a copy costs a fraction of that."""
        if not self._migrated:
            url = self.new_database()
            assert geoblob("migrate", "--role", "primary", "--database-url", url).returncode == 0
            self._migrated = url
        return self.new_database(copy_of=self._migrated)

    def drop(self, url):
        sql(self.url, f"DROP DATABASE IF EXISTS {_name_in(url)} WITH (FORCE)")


def _name_in(url):
    return urlsplit(url).path.removeprefix("/")
