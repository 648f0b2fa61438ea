"""Serving a renewed certificate without a restart."""

import asyncio
import ssl
from pathlib import Path
from typing import Any, Self

import structlog

from shared import tls
from shared.settings import Settings
from shared.tasks import in_thread
from shared.wire.errors import GeoblobError

log = structlog.get_logger()


class RenewingContext(ssl.SSLContext):
    """Begins each connection with the last pair of files that worked.

    Each pair gets a context of its own, since a load that fails would leave one with a certificate and no key.
    """

    def __new__(cls, certificate: Path, key: Path) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_SERVER)

    def __init__(self, certificate: Path, key: Path) -> None:
        self._paths = certificate, key
        self._tried = self._read()
        self._served = tls.serving_with(certificate, key)

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        return self._served.wrap_bio(*arguments, **options)

    async def follow(self, every: float) -> None:
        """Look at the files for ever. A change counts once two looks agree, as a renewal writes them one by one."""
        seen = await in_thread(self._read)  # a worker that replaces another begins with its parent's old pair
        while True:
            before, seen = seen, await in_thread(self._read)
            if before == seen != self._tried:
                self._tried = seen
                await self._renew()
            await asyncio.sleep(every)

    async def _renew(self) -> None:
        try:
            self._served = await in_thread(tls.serving_with, *self._paths)
        except GeoblobError as error:
            log.warning("the former certificate stays in use", detail=error.detail)
        else:
            log.info("certificate renewed", expires=str(tls.served_until()))

    def _read(self) -> list[bytes] | None:
        try:
            return [path.read_bytes() for path in self._paths]
        except OSError:
            return None


def context_for(settings: Settings) -> RenewingContext | None:
    """None for a site that serves plain HTTP."""
    if settings.tls_cert and settings.tls_key:
        return RenewingContext(settings.tls_cert, settings.tls_key)
    if settings.tls_cert or settings.tls_key:
        raise GeoblobError("invalid_setting", "--tls-cert and --tls-key go together.")
    return None
