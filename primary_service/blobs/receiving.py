"""Turning a batch from the client into blobs."""

from collections.abc import AsyncIterable, AsyncIterator
from uuid import UUID

from pydantic import ValidationError

from primary_service.blobs.batch import WriteBatch
from primary_service.blobs.ids import new_target
from primary_service.blobs.put import Writer
from primary_service.blobs.upload import Description, Upload, Written, limited_to_scope
from shared.db.twins import twins_of
from shared.streams import ByteReader
from shared.twins import drafts_from_twins
from shared.units import format_size, from_microseconds
from shared.wire.access import Grant
from shared.wire.batches import DIGEST_SIZE, PRELUDE, BatchResult, Head, Refusal, crc_of
from shared.wire.errors import GeoblobError
from shared.wire.headers import can_be_header
from shared.wire.keys import check_any_key
from shared.wire.replication import BATCH_COUNT, SMALL_BLOB

_HEAD_BESIDES_METADATA = 2**17


class Receiver:
    """Takes one batch. A small blob that is refused is named in the result; a large one ends the request, unread."""

    def __init__(self, writer: Writer, batch: WriteBatch, type: str, by: Grant) -> None:
        self._writer, self._batch, self._type, self._by = writer, batch, type, by
        self._limits, self._check = writer.site.settings, limited_to_scope(by)
        self._indexes: dict[str, int] = {}
        self._held: dict[str, tuple[Upload, str]] = {}
        self._refused: list[Refusal] = []
        self.stored: list[UUID] = []

    async def take(self, body: AsyncIterable[bytes]) -> BatchResult:
        reader, index = ByteReader(body), 0
        try:
            while not await reader.at_end():
                if index == BATCH_COUNT:
                    raise GeoblobError("too_large", f"A batch may have at most {BATCH_COUNT} blobs.")
                await self._take_one(reader, index)
                index += 1
        except EOFError:
            raise _damaged("it ends in the middle of a blob") from None
        await self._share_held()
        for key, result in (await self._batch.commit(self._type, self._by.name)).items():
            if isinstance(result, Written):
                self.stored.append(result.blob.id)
            elif result.code == "forbidden":
                self._refuse(self._indexes[key], result)
            else:
                raise result
        return BatchResult(stored=len(self.stored), refused=self._refused)

    async def _take_one(self, reader: ByteReader, index: int) -> None:
        length, size, crc = PRELUDE.unpack(await reader.exactly(PRELUDE.size))
        is_plausible = length <= _HEAD_BESIDES_METADATA + 8 * self._limits.max_metadata_size
        if not is_plausible or crc_of(head := await reader.exactly(length), size) != crc:
            raise _damaged("a blob's description does not match its checksum")
        digests: dict[str, str] = {}
        if size > SMALL_BLOB:
            upload = self._upload_of(_parsed(head), size, index, digests)
            await self._writer.refuse_if_doomed(self._type, upload)
            return await self._batch.put(upload, _streamed(reader, size, digests))
        content = await reader.exactly(size)
        digests["sha256"] = (await reader.exactly(DIGEST_SIZE)).hex()
        try:
            upload = self._upload_of(parsed := _parsed(head), size, index, digests)
        except GeoblobError as error:
            return self._refuse(index, error)
        if parsed.held and not size:
            self._held[upload.key] = upload._replace(size=None, digests={"sha256": parsed.held}), parsed.held
            return None
        return await self._batch.put(upload, content)

    async def _share_held(self) -> None:
        """Give the blobs that came without bytes those of a twin."""
        site = self._writer.site
        twins = await twins_of(site.db, {sha256 for _, sha256 in self._held.values()}, self._by)
        found = ((key, twins[sha256]) for key, (_, sha256) in self._held.items() if sha256 in twins)
        wanted = {key: (new_target(twin.size), twin) for key, twin in found if twin.size <= self._limits.max_blob_size}
        for key, draft in (await drafts_from_twins(site, self._batch.drafts, wanted)).items():
            self._batch.add(self._held.pop(key)[0], draft._replace(is_shared=False))  # it was read, so it may heal
        for key in self._held:
            self._refuse(self._indexes[key], GeoblobError("not_found", "This site cannot supply its bytes. Send them."))

    def _upload_of(self, head: Head, size: int, index: int, digests: dict[str, str]) -> Upload:
        self._by.require(self._type, check_any_key(head.key))
        if size > self._limits.max_blob_size:
            raise GeoblobError("too_large", f"A blob may be at most {format_size(self._limits.max_blob_size)} here.")
        description = Description(
            head.content_type,
            self._checked(head.metadata) if head.metadata else {},
            None if head.modified is None else from_microseconds(head.modified),
            head.attributes.model_dump(mode="json", exclude_defaults=True) if head.attributes else {},
        )
        if self._indexes.setdefault(head.key, index) != index:
            raise GeoblobError("invalid_request", "The batch has this key twice.")
        return Upload(head.key, description, size, digests, self._check)

    def _checked(self, metadata: dict[str, str]) -> dict[str, str]:
        if len("".join(map("".join, metadata.items())).encode()) > (limit := self._limits.max_metadata_size):
            raise GeoblobError("too_large", f"The names and values of its metadata may total {limit} bytes here.")
        if not all(name == name.lower() and can_be_header(name, value) for name, value in metadata.items()):
            raise GeoblobError("invalid_request", "Metadata needs a header's name in lower case, and a line of text.")
        return metadata

    def _refuse(self, index: int, error: GeoblobError) -> None:
        self._refused.append(Refusal(index=index, code=error.code, detail=error.detail))


def _parsed(json: bytes) -> Head:
    try:
        return Head.model_validate_json(json)
    except ValidationError as error:
        first = error.errors()[0]
        field, reason = (first["loc"] or ["description"])[0], first["msg"].removeprefix("Value error, ")
        raise GeoblobError("invalid_request", f"Its {field} cannot be stored: {reason}.") from None


async def _streamed(reader: ByteReader, size: int, digests: dict[str, str]) -> AsyncIterator[bytes]:
    async for piece in reader.pieces(size):
        yield piece
    digests["sha256"] = (await reader.exactly(DIGEST_SIZE)).hex()


def _damaged(cause: str) -> GeoblobError:
    return GeoblobError("digest_mismatch", f"The batch is damaged: {cause}. Nothing was stored.")
