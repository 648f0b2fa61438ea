"""geoblob sites as users run them: `geoblob serve` with its default settings and its embedded PostgreSQL."""

import asyncio
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import asyncpg
import psutil
import uvloop

from benchmarks.bench import Bench
from benchmarks.processes import TIMEOUT, peak_memory, run, server, wait_until
from benchmarks.workloads import Workload
from geoblob import Client, SecondaryStatus
from geoblob.host.ports import free_port

GEOBLOB = Path(sys.executable).with_name("geoblob")
TOKEN = secrets.token_hex(24)


@dataclass(frozen=True)
class Site:
    folder: Path
    port: int
    process: subprocess.Popen[bytes]
    client: Client

    @property
    def store(self) -> Path:
        return self.folder / "blobs"

    @property
    def database_url(self) -> str:
        port = (self.folder / "postgres/postmaster.pid").read_text().splitlines()[3]
        password = (self.folder / "postgres-password").read_text().strip()
        return f"postgresql://geoblob:{password}@127.0.0.1:{port}/postgres"

    @property
    def variables(self) -> dict[str, str]:
        """Those that aim a command at it."""
        return {"GEOBLOB_URL": self.client.url, "GEOBLOB_TOKEN": TOKEN}

    def push(self, workload: Workload) -> None:
        run(GEOBLOB, "push", workload.folder, "upload", **self.variables)

    def verified(self) -> int:
        status = self.client.status()
        assert isinstance(status, SecondaryStatus)
        return status.types["upload"].verified_count if status.types else 0

    def cpu_seconds(self) -> float:
        """Of the service and its PostgreSQL, with the processes that have ended."""
        service = psutil.Process(self.process.pid)
        while True:
            with suppress(psutil.NoSuchProcess):  # its time has just moved to its parent
                return sum(sum(process.cpu_times()[:4]) for process in (service, *service.children(recursive=True)))


@contextmanager
def serving(bench: Bench, role: str, program: Sequence[object] = (GEOBLOB,), /, **settings: str) -> Iterator[Site]:
    port = free_port()
    with bench.scratch() as folder:
        command = [*program, "serve", "--role", role, "--dir", folder, "--port", port]
        log = folder / "serve.log"
        with (
            server(command, port, log, GEOBLOB_ADMIN_TOKEN=TOKEN, **settings) as process,
            Client(f"http://127.0.0.1:{port}", TOKEN) as client,
        ):
            client.types()  # answered once the site is serving
            yield Site(folder, port, process, client)
            workers = [child.pid for child in psutil.Process(process.pid).children() if child.name() != "postgres"]
            bench.note_memory(role, max(map(peak_memory, (process.pid, *workers))))
        assert "Traceback" not in log.read_text(), log.read_text()


@contextmanager
def primary(bench: Bench, workload: Workload | None = None, **settings: str) -> Iterator[Site]:
    with serving(bench, "primary", **settings) as site:
        if workload:
            site.push(workload)
            site.client.wait_until_verified()
        yield site


@contextmanager
def waiting_secondary(
    bench: Bench, of: Site, bandwidth_limit: int | None = None, paused: bool = False, **settings: str
) -> Iterator[tuple[Site, Callable[[], None]]]:
    """A new secondary, and the function that lets it make its first contact. Until then the primary is frozen."""
    registered = of.client.add_site(f"site-{secrets.token_hex(4)}")
    of.client.control_site(registered.name, bandwidth_limit=bandwidth_limit, paused=paused)
    settings = {"GEOBLOB_PRIMARY_URL": of.client.url, "GEOBLOB_SITE_TOKEN": registered.token} | settings

    def thaw() -> None:
        of.process.send_signal(signal.SIGCONT)

    def remove() -> None:
        if of.client.status().role == "primary":
            of.client.remove_site(registered.name)

    with ExitStack() as stack:
        stack.callback(remove)
        stack.callback(thaw)
        of.process.send_signal(signal.SIGSTOP)
        yield stack.enter_context(serving(bench, "secondary", **settings)), thaw


@contextmanager
def secondary(bench: Bench, of: Site, **settings: str) -> Iterator[Site]:
    """One that has caught up."""
    with waiting_secondary(bench, of, None, False, **settings) as (site, first_contact):
        first_contact()
        site.client.wait_until_verified()
        yield site


@contextmanager
def cut_off_secondary(bench: Bench) -> Iterator[Site]:
    """One that has met its primary, which has then stopped for good."""
    with ExitStack() as stack:
        with primary(bench) as gone:
            settings = {"GEOBLOB_PRIMARY_URL": gone.client.url, "GEOBLOB_SITE_TOKEN": gone.client.add_site("s").token}
            site = stack.enter_context(serving(bench, "secondary", **settings))
            wait_until(site.client.types)
        wait_until(lambda: not site.client.status(refresh=True).healthy)
        yield site


@contextmanager
def frozen(site: Site) -> Iterator[None]:
    site.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        site.process.send_signal(signal.SIGCONT)


def backfill_seconds(bench: Bench, of: Site, workload: Workload, **settings: str) -> float:
    with waiting_secondary(bench, of, None, False, **settings) as (site, first_contact):
        bench.settle(of.store if of.store.exists() else workload.folder)  # a bucket's files are out of reach
        taken = uvloop.run(seconds_until_verified(site, workload.count, first_contact))
        assert site.verified() == workload.count
        return taken


async def seconds_until_verified(secondary: Site, count: int, start: Callable[[], None]) -> float:
    """Watches the counts in the database. Asking for the status as often would take a tenth of the machine."""
    database = await asyncpg.connect(secondary.database_url)
    try:
        started = time.perf_counter()
        start()
        async with asyncio.timeout(TIMEOUT):
            while await database.fetchval("SELECT sum(count) FROM blob_counts WHERE verdict = 1") != count:
                await asyncio.sleep(0.02)
        return time.perf_counter() - started
    finally:
        await database.close()
