"""Restoring many keys to a time, and a key with very many versions."""

import io
import os
import statistics
import tarfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import boto3

from benchmarks import sites
from benchmarks.bench import Bench
from benchmarks.bulk import BulkSite
from benchmarks.processes import seconds
from benchmarks.sites import Site
from geoblob import SecondaryStatus

_KEYS = _VERSIONS = 100_000
_NEIGHBOURS = 100
_REPEATS = 200
# Rows alone, since nothing reads these versions, and 100,000 writes of one key would take a quarter of an hour.
_ADD_VERSIONS = """
    WITH new AS (
        INSERT INTO blobs (id, type, key, size, checksum, content_type, metadata, created_at, created_by, changed_at,
            deleted_at, deleted_by, replaced, is_version, versioned, revision, position)
        SELECT uuidv7(), 'upload', $1, 0, sha256(''), 'text/plain', '{}', ended - interval '1 s', 'admin', ended,
            ended, 'admin', true, true, true, 2, 0
        FROM generate_series(1, $2) AS n, LATERAL (SELECT now() - interval '1 h' - n * interval '1 s' AS ended) AS times
        RETURNING *
    )
    INSERT INTO blob_states
        (id, type, size, checksum, has_copy, state, verification_state, verified_at, unverified_since)
    SELECT id, type, size, checksum, true, 2, 2, now(), NULL FROM new
"""


def measure(bench: Bench) -> None:
    for versioning, source in ((True, "versions"), (False, "the trash")):
        at_primary, verified, downloaded = zip(*(_restore(bench, versioning) for _ in bench.rounds), strict=True)
        bench.report(f"restoring 100,000 keys from {source}", "s", *at_primary, under=30)
        bench.report(f"restoring from {source}, until verified at both sites", "s", *verified)
        bench.report(f"restoring from {source}: downloaded", "B", *downloaded, under=1)
    _deep_key(bench)


def _restore(bench: Bench, versioning: bool) -> tuple[float, float, float]:
    with sites.primary(bench) as primary, sites.secondary(bench, primary) as secondary:
        client = primary.client
        client.change_type("upload", versioning=versioning)
        times = []
        for _ in ("good", "bad"):
            client.put_archive("upload", _archive(_KEYS))
            client.wait_until_verified()
            times.append(datetime.now(UTC))
        before = _downloaded(secondary)
        bench.settle()
        started = time.perf_counter()
        assert client.restore("upload", prefix="", as_of=times[0]).count == _KEYS
        restored = time.perf_counter()
        client.wait_until_verified()
        return restored - started, time.perf_counter() - started, _downloaded(secondary) - before


def _downloaded(secondary: Site) -> int:
    status = secondary.client.status()
    assert isinstance(status, SecondaryStatus)
    return status.downloaded_bytes


def _archive(count: int) -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for number in range(count):
            (member := tarfile.TarInfo(f"{number // 1000}/{number}")).size = 100
            archive.addfile(member, io.BytesIO(os.urandom(member.size)))
    return buffer.getvalue()


def _deep_key(bench: Bench) -> None:
    """The same requests in two types, which differ only in the versions of one key."""
    with sites.primary(bench) as primary:
        client, key = primary.client, f"0/{_NEIGHBOURS // 2}"
        keys = client.add_token("benchmark", "admin", s3=True)
        s3 = boto3.Session(keys.access_key_id, keys.secret_access_key).client(
            "s3", "us-east-1", endpoint_url=client.url
        )
        for type in ("upload", "job_artifact"):
            client.change_type(type, versioning=True)
            client.put_archive(type, _archive(_NEIGHBOURS))
        database = BulkSite(client, primary.database_url, primary.store)
        database.sql(_ADD_VERSIONS, key, _VERSIONS)
        then = datetime.now(UTC)
        bench.settle()
        requests: dict[str, Callable[[str], object]] = {
            "a read": lambda type: client.get(type, key),
            "a read as of a time": lambda type: client.get(type, key, as_of=then),
            "a listing of 100 keys": lambda type: list(client.blobs(type)),
            "a listing as of a time": lambda type: list(client.blobs(type, as_of=then)),
            "S3's listing": lambda type: s3.list_objects_v2(Bucket=type, Prefix="0/", Delimiter="/"),
            "S3's first 40 versions": lambda type: s3.list_object_versions(
                Bucket=type, Prefix="0/", KeyMarker="0/5", MaxKeys=40
            ),
            "a write": lambda type: client.put(type, key, os.urandom(100)),
        }
        for name, request in requests.items():
            pairs = [[seconds(partial(request, type)) for type in ("job_artifact", "upload")] for _ in range(_REPEATS)]
            plain, deep = (statistics.median(times) for times in zip(*pairs, strict=True))
            bench.report(f"{name}, with no versions", "ms", 1000 * plain)
            bench.report(f"{name}, with 100,000 versions of a key / with none", "x", deep / plain, under=1.2)
