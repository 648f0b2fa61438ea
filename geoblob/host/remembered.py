"""The settings that a site's folder keeps from one start to the next, and for the commands that work on the site."""

import os
import tempfile
from pathlib import Path

from pydantic import TypeAdapter

from geoblob.client.local import SiteFolder
from shared.settings import Settings, Storage
from shared.store.durable import sync_path
from shared.wire.errors import GeoblobError

_STORAGE = "storage"


def remember(settings: Settings) -> None:
    """Keep the store's place and the site's token, if they are given.

    They are not in the database, so that trying out a backup elsewhere cannot reach the real site's store.
    """
    if settings.storage:
        _keep(settings.dir / _STORAGE, str(settings.storage))
    if settings.site_token and not settings.pair:  # with --pair, it is another site's
        _keep(SiteFolder(settings.dir).site_token, settings.site_token.get_secret_value())


def with_remembered_store(settings: Settings) -> Settings:
    if settings.storage or not (file := settings.dir / _STORAGE).is_file():
        return settings
    try:
        place = TypeAdapter[Path | str](Storage).validate_python(os.fsdecode(file.read_bytes()).strip())
        return settings.model_copy(update={"storage": place})
    except ValueError:
        raise GeoblobError("invalid_setting", f"{file} does not name a store. Give --storage.") from None


def _keep(file: Path, value: str) -> None:
    if file.exists() and (not file.is_file() or file.read_bytes().strip() == os.fsencode(value)):
        return
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
        draft.write(os.fsencode(value) + b"\n")
    sync_path(draft.name)
    os.replace(draft.name, file)
