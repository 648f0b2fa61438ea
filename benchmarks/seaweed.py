"""A real S3 server on loopback, for the benchmark and the tests."""

import json
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.exceptions import BaseError
from obstore.store import S3Store

from benchmarks.processes import server, wait_until

if TYPE_CHECKING:
    from obstore.store import S3Config

_PORT_FLAGS = [f"{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")]


@dataclass(frozen=True)
class S3Server:
    endpoint: str
    key: str
    secret: str
    bucket: str = "geoblob"

    @property
    def variables(self) -> dict[str, str]:
        return {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ACCESS_KEY_ID": self.key, "AWS_SECRET_ACCESS_KEY": self.secret}

    def as_rclone_remote(self, name: str, provider: str) -> dict[str, str]:
        remote = {"TYPE": "s3", "PROVIDER": provider, "ENDPOINT": self.endpoint}
        remote |= {"ACCESS_KEY_ID": self.key, "SECRET_ACCESS_KEY": self.secret}
        return {f"RCLONE_CONFIG_{name.upper()}_{setting}": value for setting, value in remote.items()}

    def new_url(self) -> str:
        return f"s3://{self.bucket}/{secrets.token_hex(6)}"

    def client(self) -> S3Store:
        keys: S3Config = {"access_key_id": self.key, "secret_access_key": self.secret, "endpoint": self.endpoint}
        return S3Store(self.bucket, config=keys, client_options={"allow_http": True}, retry_config={"max_retries": 0})


@contextmanager
def seaweedfs(program: str, folder: Path, free_port: Callable[[], int]) -> Iterator[S3Server]:
    ports = {flag: free_port() for flag in _PORT_FLAGS}
    s3 = S3Server(f"http://127.0.0.1:{ports['s3.port']}", secrets.token_hex(10), secrets.token_hex(20))
    credentials = [{"accessKey": s3.key, "secretKey": s3.secret}]
    identity = {"name": "geoblob", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (folder / "weed").mkdir()

    def takes_writes() -> bool:
        try:
            for _ in range(3):  # it may take one write, and then hold the next up for 15 seconds
                s3.client().put("ready", b"ready")  # for an admin, this also makes the bucket
        except (BaseError, OSError):
            return False
        return True

    with tempfile.TemporaryDirectory() as sockets:  # their paths must be short
        flags = {
            **ports,
            "dir": folder / "weed",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "filer.localSocket": f"{sockets}/filer",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.localSocket": f"{sockets}/s3",
            "s3.port.iceberg": 0,
        }
        command = [program, "server", *(f"-{flag}={value}" for flag, value in flags.items())]
        with server(command, ports["s3.port"], folder / "weed.log") as process:
            try:
                wait_until(takes_writes, every=0.2)
                yield s3
            finally:
                process.kill()  # it is slow to stop, and its data is of no more use
                for port in ports.values():
                    for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                        leftover.unlink()
