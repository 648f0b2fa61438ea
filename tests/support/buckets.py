"""Objects in S3, behind the few methods of `Path` that tests use on a store."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import pytest

S3 = pytest.param("s3", marks=pytest.mark.long)
on_both_stores = pytest.mark.parametrize("store_kind", ["folder", S3])
"""Runs a test that uses the fixture `sites` once more, with every site on S3."""
on_s3 = pytest.mark.parametrize("store_kind", [S3])


@dataclass(frozen=True)
class ObjectPath:
    client: object = field(compare=False)
    key: str

    @classmethod
    def of(cls, s3, url):
        return cls(s3.client(), url.removeprefix(f"s3://{s3.bucket}/"))

    def __truediv__(self, name):
        return ObjectPath(self.client, f"{self.key}/{name}")

    @property
    def name(self):
        return self.key.rpartition("/")[2]

    def rglob(self, pattern):
        keys = (found["path"] for found in self.client.list(self.key, chunk_size=1000).collect())
        return [ObjectPath(self.client, key) for key in keys if fnmatchcase(key, f"{self.key}/{pattern}")]

    glob = rglob

    def is_file(self):
        return True

    def read_bytes(self):
        return bytes(self.client.get(self.key).bytes())

    def write_bytes(self, content):
        self.client.put(self.key, bytes(content), use_multipart=False)

    def unlink(self):
        self.client.delete(self.key)
