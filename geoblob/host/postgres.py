"""The PostgreSQL that a site runs for itself when it is given no database."""

import fcntl
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from geoblob.host import children
from geoblob.host.ports import free_port
from geoblob.host.postgres_programs import MAJOR_VERSION, hand_over, program, running_in
from shared.store.folder.durable import sync_path
from shared.tokens import secret_in
from shared.wire.errors import GeoblobError

_FAST_SHUTDOWN = signal.SIGINT
_TIMEOUT = 15.0
_CHANGE_OF_VERSION = (
    "Run `geoblob backup create` with the geoblob that made it, move that folder aside, "
    "and run `geoblob backup restore` with this one."
)
_SETTINGS = {
    "unix_socket_directories": "",
    "log_min_messages": "warning",
    "log_min_error_statement": "panic",
    "log_checkpoints": "off",
    "autovacuum_naptime": "20s",  # the queues' indexes fill with dead entries quickly
}


@contextmanager
def embedded_postgres(folder: Path, *, share: bool = False, workers: int = 1) -> Iterator[str]:
    """Run the server in `folder/postgres`, and yield its URL. With `share`, use it if a site is already running it."""
    server = _Server(folder, workers)
    with (folder / "postgres.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = True
        except BlockingIOError:
            ours = False
        if ours:
            with server.running():
                yield server.url()
        elif share:
            yield server.url()
        else:
            detail = f"Another geoblob is running in {folder}: its site, or a command that began while that was down."
            raise GeoblobError("folder_in_use", f"{detail} Stop it first, or give --dir.")


class _Server:
    def __init__(self, folder: Path, workers: int) -> None:
        self._settings = _SETTINGS | ({"max_connections": str(80 + 20 * workers)} if workers > 1 else {})
        self._data = folder / "postgres"
        self._log = folder / "postgres.log"
        self._password_file = folder / "postgres-password"
        self._port = free_port()
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()

    def url(self) -> str:
        """The server's URL, once it is ready. Recovery after a crash has no timeout."""
        deadline = time.monotonic() + _TIMEOUT
        while True:
            pid, port, state = self._pid_file()
            if state == "ready" and (not self._process or pid == self._process.pid):
                return f"postgresql://geoblob:{secret_in(self._password_file)}@127.0.0.1:{port}/postgres"
            recovering = self._process and pid == self._process.pid and self._process.poll() is None
            if time.monotonic() > deadline and not recovering:
                raise self._failure("PostgreSQL did not start")
            time.sleep(0.02)

    @contextmanager
    def running(self) -> Iterator[None]:
        if not (self._data / "PG_VERSION").exists():
            self._initialise()
        if (version := (self._data / "PG_VERSION").read_text().strip()) != MAJOR_VERSION:
            detail = f"{self._data} is from PostgreSQL {version}, but this geoblob embeds {MAJOR_VERSION}."
            raise GeoblobError("database_unavailable", f"{detail} {_CHANGE_OF_VERSION}")
        self._start()
        keeper = threading.Thread(target=self._keep_running, name="postgres", daemon=True)
        keeper.start()
        try:
            yield
        finally:
            self._stopping.set()
            keeper.join()

    def _initialise(self) -> None:
        """Make the database in a folder beside the real one, so an interrupted start leaves nothing half made."""
        draft = self._data.with_name("postgres.new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        hand_over(draft)
        name, options = running_in(draft)
        with tempfile.TemporaryFile(buffering=0) as password:
            password.write(secret_in(self._password_file).encode())
            password.seek(0)
            hand_over(descriptor := password.fileno())
            login = ["-U", "geoblob", "-A", "scram-sha-256", f"--pwfile=/dev/fd/{descriptor}"]
            # Stretching a password of 192 random bits protects nothing, and would slow every new connection.
            login += ["-c", "scram_iterations=1"]
            command = [program("initdb"), "-D", name, "-E", "UTF8", "--locale=C", *login]
            if self._spawn(command, options | {"pass_fds": [descriptor]}).wait():
                raise self._failure("PostgreSQL could not make its folder")
        draft.rename(self._data)
        sync_path(self._data.parent)

    def _start(self) -> None:
        name, options = running_in(self._data)
        settings = [f"--{setting}={value}" for setting, value in self._settings.items()]
        command = [program("postgres"), "-D", name, "-h", "127.0.0.1", "-p", str(self._port), *settings]
        self._process = self._spawn(command, options)

    def _spawn(self, command: list[str], options: dict[str, object]) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as output:
            return children.spawn(command, _FAST_SHUTDOWN, stdout=output, stderr=output, **options)

    def _keep_running(self) -> None:
        """Start the server again whenever it ends, as when that of a killed predecessor was still shutting down."""
        assert self._process
        while not self._stopping.wait(0.25):
            if self._process.poll() is not None:
                with suppress(OSError):
                    self._start()
        children.stop(self._process, _FAST_SHUTDOWN)

    def _pid_file(self) -> tuple[int, int, str]:
        try:
            lines = (self._data / "postmaster.pid").read_text().splitlines()
            return int(lines[0]), int(lines[3]), lines[7].strip()
        except (FileNotFoundError, IndexError, ValueError):
            return 0, 0, ""

    def _failure(self, what: str) -> GeoblobError:
        lines = self._log.read_text(errors="replace").splitlines()[-20:] if self._log.exists() else []
        cause = next((line for line in reversed(lines) if "FATAL" in line or "error" in line), "no reason given")
        return GeoblobError(
            "database_unavailable", f"{what}: {cause.rpartition('FATAL:')[2].strip()}. See {self._log}."
        )
