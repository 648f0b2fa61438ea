"""Holding bytes that will be no blob, so that they can be read twice."""

import errno
import tempfile
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

from shared.streams import drain_in_thread
from shared.tasks import in_thread
from shared.units import CHUNK
from shared.wire.errors import GeoblobError


@asynccontextmanager
async def spooled(
    chunks: AsyncIterable[bytes], folder: str | None
) -> AsyncIterator[Callable[[], AsyncGenerator[bytes]]]:
    """Write the bytes to a nameless file in a store's folder, or else in TMPDIR. Yields the function that reads it."""

    async def read() -> AsyncGenerator[bytes]:
        file.seek(0)
        while chunk := await in_thread(file.read, CHUNK):
            yield chunk

    stack = ExitStack()
    try:
        file = await in_thread(lambda: stack.enter_context(tempfile.TemporaryFile(dir=folder)))  # noqa: SIM115
        await drain_in_thread(chunks, file.writelines)
        await in_thread(file.flush)
        yield read
    except OSError as error:
        code = "store_full" if folder and error.errno in (errno.ENOSPC, errno.EDQUOT) else "store_unavailable"
        detail = f"Cannot hold the upload in {folder or tempfile.gettempdir()}: {error.strerror}."
        raise GeoblobError(code, detail if folder else f"{detail} Set TMPDIR.") from None
    finally:
        with suppress(OSError):
            await in_thread(stack.close)
