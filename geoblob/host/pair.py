"""A primary and a secondary on this machine, each a `geoblob serve` of its own."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from geoblob.client import Client
from geoblob.client.local import SiteFolder
from geoblob.host import children
from geoblob.host.ports import listen, local_url
from shared.settings_file import PER_SITE
from shared.tokens import secret_in
from shared.wire.errors import GeoblobError
from shared.wire.status import Role, SecondaryStatus
from shared.wire.urls import is_loopback

if TYPE_CHECKING:
    from shared.settings import Settings

_FIRST_CONTACT = 20.0


@dataclass
class PairedSite:
    role: Role
    folder: SiteFolder
    url: str
    process: subprocess.Popen[bytes]
    given_token: str | None
    """Its admin token, if a setting gives one."""

    def client(self) -> Client:
        return Client(self.url, self.given_token or secret_in(self.folder.admin_token))

    def failure(self) -> GeoblobError:
        last_line = self.folder.log.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
        return GeoblobError("cannot_start", f"The {self.role} did not start. {last_line}")


@contextmanager
def running_pair(settings: "Settings") -> Iterator[tuple[PairedSite, PairedSite]]:
    base = settings.dir
    primary_port, secondary_port = settings.pair_ports
    with (
        listen("127.0.0.1", primary_port, "--primary-port") as first,
        listen("127.0.0.1", secondary_port, "--secondary-port") as second,
    ):
        primary_url, secondary_url = local_url(first), local_url(second)
    for role in Role:
        (base / role).mkdir(parents=True, exist_ok=True, mode=0o700)
    site_token = SiteFolder(base / Role.SECONDARY).site_token
    secret_in(site_token)

    with ExitStack() as stack:
        primary = stack.enter_context(
            _running_site(Role.PRIMARY, settings, primary_url, site_token, "--pair", Role.SECONDARY)
        )
        secondary = stack.enter_context(
            _running_site(Role.SECONDARY, settings, secondary_url, site_token, "--primary-url", primary_url)
        )
        sites = (primary, secondary)
        # The one that is the secondary by then stops first, or it would report an outage.
        stack.callback(lambda: children.stop(_by_role_now(sites)[1].process, signal.SIGTERM))
        _wait_until_serving(*sites)
        primary, secondary = _by_role_now(sites)
        _follow_a_new_port(secondary, primary.url)
        _wait_for_contact(secondary)
        yield primary, secondary


def _by_role_now(sites: tuple[PairedSite, PairedSite]) -> list[PairedSite]:
    return sorted(sites, key=lambda site: site.folder.rank(), reverse=True)


@contextmanager
def _running_site(role: Role, pair: "Settings", url: str, site_token: Path, *flags: str) -> Iterator[PairedSite]:
    folder = SiteFolder(pair.dir / role)
    own = pair.in_folder(folder.path)
    if own.tls_cert and "tls_cert" not in own.given:
        detail = (
            f"`geoblob up` serves plain HTTP on loopback. For the `tls_cert` of {folder.path}, use `geoblob serve`."
        )
        raise GeoblobError("invalid_setting", detail)
    per_site = tuple(f"GEOBLOB_{name.upper()}" for name in PER_SITE)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(per_site)}
    environment["GEOBLOB_SITE_TOKEN_FILE"] = str(site_token)
    place = ["--dir", str(folder.path), "--host", "127.0.0.1", "--port", url.rpartition(":")[2]]
    # -P keeps a `shared` folder in the working directory from hiding ours.
    command = [sys.executable, "-P", "-m", "geoblob", "serve", "--role", role, *place, *flags]
    with folder.log.open("ab") as log:
        process = children.spawn(command, signal.SIGTERM, env=environment, stdout=log, stderr=log)
    try:
        yield PairedSite(role, folder, url, process, own.admin_token.get_secret_value() if own.admin_token else None)
    finally:
        children.stop(process, signal.SIGTERM)


def _wait_until_serving(*sites: PairedSite) -> None:
    for site in sites:
        with site.client() as client:
            while not _answers(client):
                if stopped := next((other for other in sites if other.process.poll() is not None), None):
                    raise stopped.failure()
                time.sleep(0.05)


def _answers(client: Client) -> bool:
    try:
        client.types()
    except GeoblobError as error:
        if error.code not in ("unreachable", "connection_lost"):
            raise
        return False
    return True


def _follow_a_new_port(secondary: PairedSite, primary_url: str) -> None:
    """Point the secondary at the primary's port. After a failover, the flags no longer do."""
    with secondary.client() as client, suppress(GeoblobError):
        known = status.primary_url if isinstance(status := client.status(), SecondaryStatus) else None
        if known and known != primary_url and is_loopback(known):
            client.follow(primary_url)


def _wait_for_contact(secondary: PairedSite) -> None:
    """Wait a while for the secondary's first contact, which brings the types and the primary's token."""
    deadline = time.monotonic() + _FIRST_CONTACT
    with secondary.client() as client:
        while time.monotonic() < deadline:
            status = client.status(refresh=True)
            if status.types and all(problem.code != "primary_unreachable" for problem in status.problems):
                return
            time.sleep(0.05)
