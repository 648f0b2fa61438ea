"""A primary as an S3 server, beside MinIO with the same clients."""

import filecmp
import http.client
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from itertools import repeat
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks import sites
from benchmarks.bench import Bench
from benchmarks.minio import minio
from benchmarks.processes import peak_memory, program, run, seconds
from benchmarks.s3_clients import Boto3, Obstore, S3Client
from benchmarks.seaweed import S3Server
from benchmarks.workloads import GIB, MIB, Workload
from geoblob.host.ports import free_port

_CLIENTS: dict[str, tuple[Callable[[S3Server], S3Client], int]] = {"boto3": (Boto3, 5000), "obstore": (Obstore, 20_000)}
"""Each with its number of small objects."""
_AIMS = {"4 KiB PUTs": 0.8, "4 KiB GETs": 0.5, "listed keys": None, "1 GiB up": 0.8, "1 GiB down": 0.8}

Served = tuple[S3Server, Callable[[], object]]
"""A server, and the function that waits for its background work."""


def measure(bench: Bench) -> None:
    [large] = (path for path in bench.workload("gibibyte").folder.rglob("*") if path.is_file())
    for client, (connect, count) in _CLIENTS.items():
        rates: dict[tuple[str, str], list[float]] = defaultdict(list)
        for round in bench.rounds:
            for name in sorted(_SERVERS, reverse=round % 2 == 1):
                with _SERVERS[name](bench) as (s3, finish):
                    for figure, rate in zip(_AIMS, _rates(bench, connect(s3), count, large, finish), strict=True):
                        rates[figure, name].append(rate)
        for figure, aim in _AIMS.items():
            unit = "MB/s" if "GiB" in figure else "/s"
            ours, theirs = (
                bench.report(f"{client}, {figure}: {name}", unit, *rates[figure, name]) for name in _SERVERS
            )
            bench.report(f"{client}, {figure}: share of MinIO's", "x", ours / theirs, at_least=aim)


def _rates(bench: Bench, client: S3Client, count: int, large: Path, finish: Callable[[], object]) -> Iterator[float]:
    def timed(action: Callable[..., object], *arguments: object) -> float:
        finish()
        bench.settle(large.parent)
        return seconds(action, *arguments)

    keys = [f"{number // 200}/{number}" for number in range(count)]
    yield count / timed(client.put_small, keys)
    yield count / timed(client.get_small, keys)
    yield count / timed(client.count)
    assert client.count() == count
    yield GIB / 1e6 / timed(client.upload, large, "large")
    with bench.scratch() as folder:
        yield GIB / 1e6 / timed(client.download, "large", folder / "back")
        assert filecmp.cmp(large, folder / "back", shallow=False)


def measure_rclone(bench: Bench) -> None:
    """rclone copies a folder in and out again, with its defaults but for the number of transfers."""
    servers = _SERVERS | {"geoblob": partial(_geoblob, GEOBLOB_WORKERS=str(os.cpu_count()))}
    for name, transfers in (("small", 16), ("large", 4)):
        copies = {
            who: partial(_in_and_out, bench, serve, bench.workload(name), transfers) for who, serve in servers.items()
        }
        ours, theirs = (
            bench.report(f"{name}, in and out: {who}", "s", *runs) for who, runs in bench.interleave(copies).items()
        )
        bench.report(f"{name}, in and out: MinIO / geoblob", "x", theirs / ours, at_least=1)


def _in_and_out(
    bench: Bench, serve: Callable[[Bench], AbstractContextManager[Served]], workload: Workload, transfers: int
) -> float:
    with serve(bench) as (s3, _), bench.scratch() as back:
        copy = partial(
            run, "rclone", "copy", "--config=", f"--transfers={transfers}", **s3.as_rclone_remote("s3", "Minio")
        )
        bench.settle(workload.folder)
        taken = seconds(copy, workload.folder, f"s3:{s3.bucket}") + seconds(copy, f"s3:{s3.bucket}", back)
        workload.check_copy(back)
        return taken


def measure_memory(bench: Bench) -> None:
    """Eight single PUTs of 5 GiB at once. It needs 40 GiB of disk."""

    def upload(url: str) -> None:
        address = urlsplit(url)
        with closing(http.client.HTTPConnection(address.netloc)) as connection:
            body = repeat(os.urandom(MIB), 5 * GIB // MIB)
            connection.request("PUT", f"{address.path}?{address.query}", body, {"Content-Length": str(5 * GIB)})
            assert connection.getresponse().status == 200

    with sites.primary(bench) as site, ThreadPoolExecutor(8) as threads:
        api = Boto3(s3 := _as_s3(site)).api
        list(
            threads.map(
                upload,
                [api.generate_presigned_url("put_object", {"Bucket": s3.bucket, "Key": key}) for key in "abcdefgh"],
            )
        )
        site.client.wait_until_verified()
        bench.report(
            "peak memory with eight uploads of 5 GiB at once", "MB", peak_memory(site.process.pid) / 1e6, under=300
        )


def _as_s3(site: sites.Site) -> S3Server:
    keys = site.client.s3_keys(site.client.add_token("benchmark", "write", s3=True).name)
    return S3Server(site.client.url, keys.access_key_id, keys.secret_access_key, "upload")


@contextmanager
def _geoblob(bench: Bench, **settings: str) -> Iterator[Served]:
    with sites.primary(bench, None, **settings) as site:
        yield _as_s3(site), site.client.wait_until_verified


@contextmanager
def _minio(bench: Bench) -> Iterator[Served]:
    with bench.scratch() as folder, minio(program("minio"), folder, free_port()) as s3:
        yield s3, lambda: None


_SERVERS: dict[str, Callable[[Bench], AbstractContextManager[Served]]] = {"geoblob": _geoblob, "MinIO": _minio}
