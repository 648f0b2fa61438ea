"""Buckets for tests, their objects as a kind of `Path`, and ways for S3 to fail."""

import base64
import hashlib
import secrets
import subprocess
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import pytest

from tests.support.machine import program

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


_LOCK = (
    "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule><DefaultRetention>"
    "<Mode>GOVERNANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>"
)


def ask_s3(s3, method, query="", body="", *headers):
    """A request about the bucket itself, which obstore cannot make."""
    md5 = base64.b64encode(hashlib.md5(body.encode()).digest()).decode()
    sha256 = hashlib.sha256(body.encode()).hexdigest()
    headers = (f"Content-MD5: {md5}", f"x-amz-content-sha256: {sha256}", "Content-Type: application/xml", *headers)
    command = [program("curl"), "-sSf", "--noproxy", "*", "-X", method, "--data-binary", body]
    command += ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", f"{s3.key}:{s3.secret}", *(f"-H{h}" for h in headers)]
    return subprocess.check_output([*command, f"{s3.endpoint}/{s3.bucket}{query}"], text=True)


def locked_bucket(s3):
    """The same server, with a new bucket that keeps every version of every object for a day."""
    locked = replace(s3, bucket=f"locked-{secrets.token_hex(4)}")
    ask_s3(locked, "PUT", "", "", "x-amz-bucket-object-lock-enabled: true")
    ask_s3(locked, "PUT", "?object-lock=", _LOCK)
    return locked


def through(proxy, site, s3):
    """Returns the list of the paths that the site asks S3 for."""
    site.variables = site.variables | {"AWS_ENDPOINT_URL": proxy.aim_at(s3.endpoint)}
    proxy.before = (paths := []).append
    return paths


def refusal(status, code):
    def rule(exchange):
        body = f"<Error><Code>{code}</Code><Message>{exchange.request_headers['authorization']}</Message></Error>"
        exchange.status, exchange.headers, exchange.body = status, {"content-length": len(body)}, [body.encode()]

    return rule


def hang_up(exchange):
    raise ConnectionError
