"""Making drafts of bytes that the site has already. Each twin is read, so one that has rotted unseen is not used."""

from collections.abc import Collection, Mapping
from contextlib import aclosing, suppress
from typing import TypeVar

from shared.db.twins import Twin
from shared.site import Site
from shared.store.contract import FileError
from shared.store.drafts import Draft, Drafts, Target
from shared.streams import bounded
from shared.units import CHUNK

Item = TypeVar("Item")


async def drafts_from_twins(
    site: Site, drafts: Drafts, wanted: Mapping[Item, tuple[Target, Twin]], copies: Collection[Item] = ()
) -> dict[Item, Draft]:
    """A draft for each item whose twin has the right bytes. The other twins become suspect.

    Small ones are written anew, and large ones share a file in pairs. S3's `copies` always share, as at the primary.
    """
    made: dict[Item, Draft] = {}
    small = (item for item, (_, twin) in wanted.items() if twin.size <= CHUNK and item not in copies)
    for group in bounded(small, lambda item: wanted[item][1].size, site.store.group_bytes):
        contents = await site.store.read_many([(wanted[item][1].file_name, wanted[item][1].size) for item in group])
        read = {item: content for item, content in zip(group, contents, strict=True) if isinstance(content, bytes)}
        made |= zip(
            read, await drafts.write_many([(wanted[item][0], content) for item, content in read.items()]), strict=True
        )
    for item, (target, twin) in wanted.items():
        if twin.size > CHUNK or item in copies:
            with suppress(FileError):
                made[item] = await _shared(site, drafts, target, twin, in_pairs=item not in copies)
    good = {item: draft for item, draft in made.items() if draft.sha256 == wanted[item][1].sha256}
    if bad := {twin.id for item, (_, twin) in wanted.items() if item not in good}:
        await site.suspect([*bad])
    return good


async def _shared(site: Site, drafts: Drafts, target: Target, twin: Twin, *, in_pairs: bool) -> Draft:
    """Share the twin's file if the store can, and else copy it."""
    if await site.store.checksums([twin.file_name]) != [twin.sha256]:
        raise FileError("it does not match its checksum")
    if shared := await drafts.share(target, Draft(twin.file_name, twin.size, twin.sha256), in_pairs=in_pairs):
        return shared
    async with aclosing(site.store.read(twin.file_name)) as chunks:
        return await drafts.write(target, chunks)
