"""Making blobs of files that are already on this machine."""

from collections.abc import Sequence

from primary_service.blobs.batch import write_batch
from primary_service.blobs.ids import new_target
from primary_service.blobs.touch import touch
from primary_service.blobs.upload import Description, Upload, Written
from primary_service.site import Primary
from shared.db.catalog import StoredBlob
from shared.files import Likeness, LocalFile
from shared.intake import Adopted, Intake
from shared.store.drafts import Target
from shared.units import format_size, to_microseconds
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
            description = Description(file.content_type, {}, file.modified_at, {"file": file.info.stored})
            batch.add(Upload(file.key, description), draft)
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
    """The files to take in, how many are as their blob says, and how many only had to give it a new time or mode."""
    columns = ("size", "modified_at", "sha256", "failure", "attributes")
    blobs = await site.catalog.by_keys(type, [file.key for file in files], *columns)
    other, in_doubt, sums, unchanged = [], [], {}, 0
    for file in files:
        if not (blob := blobs.get(file.key)) or blob.failure:
            other.append(file)
            continue
        microseconds, recorded = blob.modified_at and to_microseconds(blob.modified_at), blob.attributes.get("file")
        match file.compare(blob.size, microseconds, blob.sha256, recorded, archive=intake.archive):
            case Likeness.SAME:
                unchanged += 1
            case Likeness.SAME_BYTES:
                sums[file] = blob.sha256
            case Likeness.SAME_SIZE:
                in_doubt.append(file)
            case Likeness.DIFFERENT:
                other.append(file)
    sums |= (read := await intake.hash(in_doubt))
    times = (NewTime(key=file.key, sha256=sums[file], modified_at=file.modified_at, file=file.info) for file in sums)
    touched = await touch(site, type, times, ADOPTION)
    other += (file._replace(known_sha256=read.get(file)) for file in sums if file.key not in touched)
    return other, unchanged, len(touched)
