"""Having the kernel send a file to a socket, which spares two copies of every byte and most of the processor's time."""

import asyncio
import os
import select
import socket

from shared.streams import FileRange
from shared.tasks import Threads

_THREADS = Threads("sendfile", 64)
"""They keep `sendfile` off the loop's thread, since a file may have to come from the disk."""
_AT_MOST = 2**24
_WAIT_IN_THREAD = 10
"""Milliseconds. A fast reader makes room sooner than a thread can be handed back."""


async def send_file(transport: asyncio.Transport, part: FileRange, silence: float) -> None:
    """Send it after what the transport holds. Raises ConnectionError, or TimeoutError if the reader takes nothing."""
    with transport.get_extra_info("socket").dup() as twin:  # the loop may close its own at any time
        while transport.get_write_buffer_size():
            await _until_writable(twin, silence)
        position, stop = part.start, part.stop
        while position < stop:
            if transport.is_closing():
                raise ConnectionResetError
            if not (sent := await _THREADS.run(_send_some, twin, part.descriptor, position, stop)):
                await _until_writable(twin, silence)
            position += sent


def _send_some(to: socket.socket, descriptor: int, start: int, stop: int) -> int:
    position, stop, room = start, min(stop, start + _AT_MOST), select.poll()
    room.register(to, select.POLLOUT)
    while position < stop:
        try:
            if not (sent := os.sendfile(to.fileno(), descriptor, position, stop - position)):
                raise EOFError("the file ended early")
            position += sent
        except BlockingIOError:
            if not room.poll(_WAIT_IN_THREAD):
                break
    return position - start


async def _until_writable(twin: socket.socket, timeout: float) -> None:
    loop, is_writable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(twin.fileno(), is_writable.set)
    try:
        await asyncio.wait_for(is_writable.wait(), timeout)
    finally:
        loop.remove_writer(twin.fileno())
