"""Two S3 clients: boto3, which most programs use, and obstore, which leaves more of the machine to the server."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import boto3
import uvloop
from botocore.config import Config

from benchmarks.seaweed import S3Server
from benchmarks.workloads import KIB, MIB
from shared.tasks import concurrently

AT_ONCE = 16
SMALL = os.urandom(4 * KIB)


class S3Client(Protocol):
    def put_small(self, keys: list[str]) -> None: ...

    def get_small(self, keys: list[str]) -> None: ...

    def count(self) -> int:
        """List the whole bucket."""

    def upload(self, path: Path, key: str) -> None: ...

    def download(self, key: str, path: Path) -> None: ...


class Boto3:
    """With its defaults: a large file goes up and comes down in parts of 8 MiB, ten at a time."""

    def __init__(self, server: S3Server) -> None:
        session = boto3.Session(server.key, server.secret, region_name="us-east-1")
        self.api = session.client("s3", endpoint_url=server.endpoint, config=Config(max_pool_connections=AT_ONCE))
        self._bucket = server.bucket

    def put_small(self, keys: list[str]) -> None:
        with ThreadPoolExecutor(AT_ONCE) as threads:
            list(threads.map(lambda key: self.api.put_object(Bucket=self._bucket, Key=key, Body=SMALL), keys))

    def get_small(self, keys: list[str]) -> None:
        with ThreadPoolExecutor(AT_ONCE) as threads:
            contents = threads.map(lambda key: self.api.get_object(Bucket=self._bucket, Key=key)["Body"].read(), keys)
            assert set(contents) == {SMALL}

    def count(self) -> int:
        return sum(page["KeyCount"] for page in self.api.get_paginator("list_objects_v2").paginate(Bucket=self._bucket))

    def upload(self, path: Path, key: str) -> None:
        self.api.upload_file(str(path), self._bucket, key)

    def download(self, key: str, path: Path) -> None:
        self.api.download_file(self._bucket, key, str(path))


class Obstore:
    """With its defaults: a large file goes up in parts of 5 MiB, twelve at a time, and comes down in one request."""

    def __init__(self, server: S3Server) -> None:
        self._store = server.client()

    def put_small(self, keys: list[str]) -> None:
        uvloop.run(concurrently(lambda key: self._store.put_async(key, SMALL), keys, AT_ONCE))

    def get_small(self, keys: list[str]) -> None:
        async def get(key: str) -> bytes:
            return bytes(await (await self._store.get_async(key)).bytes_async())

        assert set(uvloop.run(concurrently(get, keys, AT_ONCE))) == {SMALL}

    def count(self) -> int:
        return sum(map(len, self._store.list(chunk_size=1000)))

    def upload(self, path: Path, key: str) -> None:
        self._store.put(key, path)

    def download(self, key: str, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self._store.get(key).stream(MIB))
