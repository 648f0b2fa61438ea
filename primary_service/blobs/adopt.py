"""Making blobs of files that are already on this machine."""

from collections.abc import Sequence

from primary_service.blobs.ids import new_target
from primary_service.blobs.ingest import Description, Upload, Written, commit
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.files import LocalFile
from shared.store.base import Target
from shared.store.intake import Adopted, Intake
from shared.units import format_size
from shared.wire.blobs import guess_content_type

ADOPTION = "(adopt)"
"""Who created them. No token can have this name."""


async def adopt(site: Primary, type: str, files: Sequence[LocalFile], intake: Intake) -> Adopted:
    """One batch. As in a push, a file whose size and time are those of its sound blob is passed over."""
    blobs = await site.catalog.by_keys(type, [file.key for file in files], "size", "modified_at", "failure")
    targets, unchanged = {}, 0
    for file in files:
        if intake.skips_known_files and blobs.get(file.key) == (file.key, file.size, file.modified_at, None):
            unchanged += 1
        elif file.size > site.settings.max_blob_size:
            intake.failed(file.path, f"A blob may be at most {format_size(site.settings.max_blob_size)} here.")
        else:
            targets[file] = new_target(file.size)

    async with site.store.drafts() as drafts:
        taken = await intake.take(drafts, targets)
        uploads = [
            Upload(file.key, draft, Description(guess_content_type(file.key), {}, file.modified_at))
            for file, draft in taken.items()
        ]
        results = await commit(site, drafts, type, uploads, ADOPTION) if uploads else []
    await site.sequence()  # the site may not be running

    stored = {}
    for file, result in zip(taken, results, strict=True):
        if isinstance(result, Written):
            name = result.blob.file_name if isinstance(result.blob, StoredBlob) else str(result.blob.id)
            stored[file] = Target(name, file.size, result.blob.sha256)
        else:
            intake.failed(file.path, result.detail)
    return Adopted(stored, unchanged)
