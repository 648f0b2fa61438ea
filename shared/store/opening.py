"""Choosing the store that the settings name."""

from uuid import UUID

from shared.settings import Settings
from shared.store.aws import client_settings
from shared.store.base import Store
from shared.store.folder import FolderStore


def check_settings(settings: Settings) -> None:
    """For refusing to start before anything has been made."""
    if isinstance(settings.storage, str):
        client_settings(settings)


def store_for(settings: Settings, owner: UUID) -> Store:
    if isinstance(place := settings.store_place, str):
        from shared.store.s3 import S3Store  # a site without a bucket is spared obstore's memory

        return S3Store(settings, owner)
    return FolderStore(place, owner)
