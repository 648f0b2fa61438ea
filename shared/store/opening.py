"""Choosing the store that the settings name."""

from uuid import UUID

from shared.settings import Settings
from shared.store.contract import Store
from shared.store.folder.store import FolderStore
from shared.store.s3.aws import client_settings


def check_settings(settings: Settings) -> None:
    """Refuse bad settings for the store, before a start has made anything."""
    if isinstance(settings.storage, str):
        client_settings(settings)


def store_for(settings: Settings, owner: UUID) -> Store:
    if isinstance(place := settings.store_place, str):
        from shared.store.s3.store import S3Store  # a site without a bucket is spared obstore's memory

        return S3Store(settings, owner)
    return FolderStore(place, owner)
