"""Databases on one real PostgreSQL."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor

import asyncpg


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

    def url_of(self, name):
        return f"{self.url.rpartition('/')[0]}/{name}"

    def new_database(self, copy_of=None):
        name = f"test_{secrets.token_hex(6)}"
        template = copy_of.rpartition("/")[2] if copy_of else "template0"
        sql(self.url, f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url_of(name)

    def drop(self, url):
        sql(self.url, f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")
