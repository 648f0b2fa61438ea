"""Where things lie in a store. It is the same in a folder and in a bucket, so a plain copy turns one into the other."""

from uuid import UUID

from shared.store.contract import STORE_FORMAT, Marker
from shared.wire.errors import GeoblobError

MARKER = "geoblob-store.json"


def path_of(name: str) -> str:
    """A file's path in the store. Ids start with their time, so a batch shares a folder, and with it one sync."""
    return name if "/" in name else f"{name[:4]}/{name[4:7]}/{name}"


def name_at(path: str) -> str:
    """The name of the file at this path. One that is not where a blob would be is named by its path."""
    name = path.rpartition("/")[2]
    return name if path == path_of(name) else f"./{path}"


def require_own(marker: Marker | None, owner: UUID, place: object, if_missing: str) -> None:
    if not marker:
        raise GeoblobError(
            "store_missing",
            f"{place} is not this site's store: it has no {MARKER}. "
            f"{if_missing}, `geoblob accept-store` has it refilled.",
        )
    if marker.format > STORE_FORMAT:
        raise GeoblobError("store_unavailable", f"{place} has been written by a newer geoblob. Upgrade this one.")
    if marker.site_id != owner:
        raise GeoblobError(
            "store_foreign",
            f"{place} is the store of another site, or this site's database has been replaced. "
            "Check --storage and --database-url.",
        )
