"""Running a site."""

import asyncio
import gc
import socket
from collections.abc import Callable
from contextlib import ExitStack, aclosing
from ipaddress import ip_address
from pathlib import Path

import structlog
import uvloop
from pydantic import SecretStr

from geoblob.backups.places import check_place
from geoblob.backups.schedule import keep_backed_up
from geoblob.client.local import SiteFolder
from geoblob.host.database import in_own_folder, recorded, role_given, with_database
from geoblob.host.http_server import Server
from geoblob.host.ports import listen, local_url, outward_url
from geoblob.host.remembered import with_remembered_store
from geoblob.host.renewal import RenewingContext, context_for
from geoblob.host.switchboard import Switchboard
from geoblob.host.workers import supervise
from secondary_service.site import Secondary
from shared.environment import check_token
from shared.logs import configure_logging
from shared.settings import DEFAULT_PORTS, Settings
from shared.site import Site
from shared.store.opening import check_settings
from shared.tasks import Wakeup, race
from shared.tokens import secret_in
from shared.web.metrics import share_counters
from shared.wire.errors import GeoblobError
from shared.wire.status import Role
from shared.wire.urls import is_in_the_clear

log = structlog.get_logger()


def serve(settings: Settings) -> None:
    """Run the site until a signal stops it."""
    configure_logging(settings.log_format)
    settings = in_own_folder(settings)
    check_settings(settings)
    check_place(with_remembered_store(settings))
    if "backup_every" in settings.model_fields_set and not settings.backup_to:
        log.warning("no backups are scheduled", next="give --backup-to as well as --backup-every")
    tls = context_for(settings)
    with ExitStack() as stack:

        def take_port(role: Role) -> socket.socket:
            port = DEFAULT_PORTS[role] if settings.port is None else settings.port
            return stack.enter_context(listen(settings.host, port))

        listener = settings.role and take_port(settings.role)  # first if possible, so a busy port creates nothing
        settings.dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        located = stack.enter_context(with_database(settings))
        role = role_given(known := recorded(located), settings.role)
        listener = listener or take_port(known.first_role if known else role)  # a failover keeps the port
        located = _with_tokens(located, SiteFolder(settings.dir))
        expected_name = None
        if role == Role.SECONDARY:  # its primary names it, and a promotion must not rename it on the way
            expected_name, located = located.name, located.model_copy(update={"name": None})

        def work(serving: Callable[[], None]) -> None:
            uvloop.run(
                _run(located, role_given(recorded(located), settings.role), listener, tls, expected_name, serving)
            )

        if settings.workers == 1:
            return uvloop.run(_run(located, role, listener, tls, expected_name, lambda: None))
        share_counters(settings.dir / "metrics" / str(listener.getsockname()[1]))
        return supervise(settings.workers, work)


def _with_tokens(settings: Settings, folder: SiteFolder) -> Settings:
    tokens = {}
    if not settings.admin_token:
        tokens["admin_token"] = _token_in(folder.admin_token)
    if not settings.site_token and folder.site_token.exists():
        tokens["site_token"] = _token_in(folder.site_token)
    return settings.model_copy(update=tokens)


def _token_in(path: Path) -> SecretStr:
    try:
        return SecretStr(check_token(secret_in(path)))
    except ValueError:
        raise GeoblobError("invalid_setting", f"{path} does not hold a token. Correct it or remove it.") from None


async def _run(
    settings: Settings,
    role: Role,
    listener: socket.socket,
    tls: RenewingContext | None,
    expected_name: str | None,
    serving: Callable[[], None],
) -> None:
    folder, scheme = SiteFolder(settings.dir), "https" if tls else "http"
    url, is_private = local_url(listener, scheme), ip_address(listener.getsockname()[0]).is_loopback

    reassigned = Wakeup()

    def started(site: Site) -> None:
        folder.note(url, site.role, site.identity.epoch)
        log.info("serving", role=str(site.role), url=url, dir=str(folder.path))
        _warn_of_plain_http(site, is_private)
        reassigned.wake()

    async with aclosing(Switchboard(settings, settings.public_url or outward_url(listener, scheme), started)) as board:
        await board.start(role)
        _collect_garbage_rarely()
        serving()
        loops = [Server(board, tls).serve([listener]), board.keep_current()]
        if tls:
            loops.append(tls.follow(settings.idle_pause))
        if settings.backup_to:
            loops.append(keep_backed_up(settings, settings.backup_to, reassigned))
        if expected_name:
            loops.append(_warn_of_another_name(board, expected_name))
        await race(*loops)
    log.info("stopped")


async def _warn_of_another_name(board: Switchboard, expected: str) -> None:
    """Say so, once for each name, if a secondary's primary does not call it what --name does."""
    reported = {expected}
    while True:
        if isinstance(site := board.site, Secondary) and site.primary_name and site.name not in reported:
            reported.add(site.name)
            advice = f"a secondary has the name under which its token was made: `geoblob sites add {expected}`"
            log.warning("--name is not used", name=site.name, next=advice)
        await asyncio.sleep(site.settings.idle_pause)


def _warn_of_plain_http(site: Site, is_private: bool) -> None:
    has_tls = site.settings.tls_cert or (site.settings.public_url or "").startswith("https://")
    if not has_tls and not is_private:
        log.warning("tokens reach this site unencrypted", next="give --tls-cert, or a TLS proxy's https --public-url")
    if isinstance(site, Secondary) and is_in_the_clear(site.upstream.url):
        log.warning("this site's token goes to the primary unencrypted", next="give an https --primary-url")


def _collect_garbage_rarely() -> None:
    """Raise the collector's thresholds. A batch makes thousands of objects and no cycles, so its scans are wasted."""
    gc.freeze()
    gc.set_threshold(20_000, 2, 5)
