"""MinIO's own bucket replication, as a peer."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.minio import minio
from benchmarks.processes import program, run, seconds, wait_until
from benchmarks.relay import Link, through
from benchmarks.s3_clients import Boto3
from benchmarks.seaweed import S3Server
from benchmarks.workloads import Workload
from geoblob.host.ports import free_port


@dataclass(frozen=True)
class MinioReplication:
    """A server that holds the workload."""

    source: S3Server
    workload: Workload
    folder: Path

    def mc(self, *words: object) -> str:
        alias = {"MC_HOST_source": _with_keys(self.source, self.source.endpoint), "MC_UPDATE": "off"}
        return run(program("mc"), "--config-dir", self.folder / "mc", "--json", *words, **alias)

    def seconds(self, bench: Bench, link: Link | None) -> float:
        """From `mc replicate resync` until an empty server has every object. MinIO reads nothing back."""
        bucket = f"source/{self.source.bucket}"
        with (
            bench.scratch() as folder,
            minio(program("minio"), folder, free_port()) as target,
            through(link, target.endpoint, folder) as url,
        ):
            (client := Boto3(target)).api.put_bucket_versioning(
                Bucket=target.bucket, VersioningConfiguration={"Status": "Enabled"}
            )
            bench.settle(self.folder / "data" / self.source.bucket)
            remote = f"{_with_keys(target, url)}/{target.bucket}"
            self.mc("replicate", "add", bucket, "--remote-bucket", remote, "--replicate", "existing-objects")
            arn = json.loads(self.mc("replicate", "ls", bucket))["rule"]["Destination"]["Bucket"]

            def copy() -> None:
                self.mc("replicate", "resync", "start", bucket, "--remote-bucket", arn)
                wait_until(lambda: _objects_in(folder / "data" / target.bucket) == self.workload.count, every=0.2)

            taken = seconds(copy)
            assert client.count() == self.workload.count
            self.mc("replicate", "rm", "--all", "--force", bucket)
            return taken


@contextmanager
def minio_with(workload: Workload, folder: Path) -> Iterator[MinioReplication]:
    with minio(program("minio"), folder, free_port()) as source:
        peer = MinioReplication(source, workload, folder)
        peer.mc("version", "enable", f"source/{source.bucket}")
        peer.mc("mirror", "--quiet", workload.folder, f"source/{source.bucket}")
        yield peer


def _with_keys(s3: S3Server, url: str) -> str:
    return url.replace("://", f"://{s3.key}:{s3.secret}@")


def _objects_in(bucket: Path) -> int:
    """Each is a folder, which appears when the object is whole. Listing through S3 would slow the server."""
    return sum(len(os.listdir(folder)) for folder in bucket.iterdir())
