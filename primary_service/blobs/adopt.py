"""Making blobs of files that are already on this machine."""

from collections.abc import Sequence

from primary_service.blobs.batch import write_batch
from primary_service.blobs.ids import new_target
from primary_service.blobs.touch import touch
from primary_service.blobs.upload import Description, Upload, Written
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.files import LocalFile
from shared.intake import Adopted, Intake
from shared.store.drafts import Target
from shared.units import format_size
from shared.wire.blobs import guess_content_type
from shared.wire.touch import NewTime

ADOPTION = "(adopt)"
"""Who created them. No token can have this name."""


async def adopt(site: Primary, type: str, files: Sequence[LocalFile], intake: Intake) -> Adopted:
    """Make blobs of one batch of files."""
    unchanged = retimed = 0
    if intake.skips_known_files:
        files, unchanged, retimed = await _pass_over_known(site, type, files, intake)
    targets = {}
    for file in files:
        if file.size > site.settings.max_blob_size:
            intake.failed(file.path, f"A blob may be at most {format_size(site.settings.max_blob_size)} here.")
        else:
            targets[file] = new_target(file.size)

    async with write_batch(site) as batch:
        taken = await intake.take(batch.drafts, targets)
        for file, draft in taken.items():
            batch.add(Upload(file.key, Description(guess_content_type(file.key), {}, file.modified_at)), draft)
        results = await batch.commit(type, ADOPTION)
    await site.sequence()  # the site may not be running

    stored = {}
    for file in taken:
        result = results[file.key]
        if isinstance(result, Written):
            name = result.blob.file_name if isinstance(result.blob, StoredBlob) else str(result.blob.id)
            stored[file] = Target(name, file.size, result.blob.sha256)
        else:
            intake.failed(file.path, result.detail)
    return Adopted(stored, unchanged + retimed, retimed=retimed)


async def _pass_over_known(
    site: Primary, type: str, files: Sequence[LocalFile], intake: Intake
) -> tuple[list[LocalFile], int, int]:
    """The files to take in, how many have their blob's size and time, and how many only had to give it a new time."""
    blobs = await site.catalog.by_keys(type, [file.key for file in files], "size", "modified_at", "sha256", "failure")
    alike = {file for file in files if (blob := blobs.get(file.key)) and (blob.size, blob.failure) == (file.size, None)}
    of_other_time = [file for file in files if file in alike and blobs[file.key].modified_at != file.modified_at]
    sums = await intake.hash(of_other_time)
    times = (NewTime(key=file.key, sha256=sums[file], modified_at=file.modified_at) for file in sums)
    touched = await touch(site, type, times)
    differing = [file._replace(known_sha256=sums[file]) for file in sums if file.key not in touched]
    return [*(file for file in files if file not in alike), *differing], len(alike) - len(of_other_time), len(touched)
