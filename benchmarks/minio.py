"""MinIO on loopback, for the benchmark and the tests."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.processes import server
from benchmarks.s3_clients import Boto3
from benchmarks.seaweed import S3Server


@contextmanager
def minio(program: str, folder: Path, port: int, **settings: str) -> Iterator[S3Server]:
    s3 = S3Server(f"http://127.0.0.1:{port}", secrets.token_hex(10), secrets.token_hex(20))
    settings |= {"MINIO_ROOT_USER": s3.key, "MINIO_ROOT_PASSWORD": s3.secret}
    settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    flags = ["--quiet", "--address", f"127.0.0.1:{port}", "--certs-dir", folder / "certs"]
    with server([program, "server", *flags, folder / "data"], port, folder / "minio.log", **settings):
        Boto3(s3).api.create_bucket(Bucket=s3.bucket)  # it retries while the server starts
        yield s3
