"""The settings that a site's folder keeps from one start to the next, and for the commands that work on the site."""

import asyncio
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from geoblob.client.local import SiteFolder
from secondary_service.site import Secondary
from shared.settings import Settings, Storage
from shared.site import Site
from shared.store.folder.durable import sync_path
from shared.wire.errors import GeoblobError

_STORAGE = "storage"


async def remember(site: Site) -> None:
    """Keep the store's place and the site's token, if they are given, as soon as each has worked.

    They are not in the database, so that trying out a backup elsewhere cannot reach the real site's store.
    """
    await asyncio.gather(_remember_token(site), _remember_store(site))


def with_remembered_store(settings: Settings) -> Settings:
    """The settings, with the store that the site's folder remembers unless they name one.

    It refuses in a copy of the folder, which would otherwise write to, and purge, the original's store. The copy has
    the original's geoblob.toml too, so only a flag or a variable can confirm that store.
    """
    if "storage" in settings.given or not (file := settings.dir / _STORAGE).is_file():
        return settings
    text, _, folder = os.fsdecode(file.read_bytes()).strip().partition("\n")
    try:
        place = TypeAdapter[Path | str](Storage).validate_python(text.strip())
    except ValueError:
        raise GeoblobError("invalid_setting", f"{file} does not name a store. Give --storage.") from None
    if settings.storage and settings.storage != place:
        return settings
    if folder and Path(folder).resolve() != settings.dir.resolve():
        detail = f"{settings.dir} was copied or moved from {folder}, whose store is {place}. Give --storage."
        raise GeoblobError("invalid_setting", detail)
    return settings.model_copy(update={"storage": place})


async def _remember_token(site: Site) -> None:
    """Keep the site's token once it has worked. A mistyped one must not replace what may be the only copy."""
    settings, file = site.settings, SiteFolder(site.settings.dir).site_token
    if isinstance(site, Secondary) and settings.site_token and not settings.pair:  # with --pair, it is another site's
        while file.exists() and not site.reachable:
            await site.progress.listen().wait()
        _keep(file, settings.site_token.get_secret_value())


async def _remember_store(site: Site) -> None:
    settings = site.settings
    while settings.storage:
        with suppress(GeoblobError):
            await site.store.check()
            _keep(settings.dir / _STORAGE, f"{settings.storage}\n{settings.dir.resolve()}")
            return
        await asyncio.sleep(settings.idle_pause)


def _keep(file: Path, value: str) -> None:
    if file.exists() and (not file.is_file() or file.read_bytes().strip() == os.fsencode(value)):
        return
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
        draft.write(os.fsencode(value) + b"\n")
    sync_path(draft.name)
    os.replace(draft.name, file)
    sync_path(file.parent)
