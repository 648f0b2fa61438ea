"""A long link, on loopback: a TCP relay with a round trip and a bandwidth that all of its connections share.

A new connection takes one round trip before its first byte leaves, as TCP's handshake does. There is no loss and no
slow start, and 64 MiB may be in flight on each connection, so parallel ones gain no bandwidth.
"""

import asyncio
import json
import math
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import uvloop

from benchmarks.processes import server
from geoblob.host.ports import free_port

_PIECE = 2**18
_PIECES_IN_FLIGHT = 256
_AHEAD = 0.01
"""Seconds of bytes that a connection may queue for a busy line."""


@dataclass(frozen=True)
class Link:
    round_trip: float = 0
    bytes_per_second: float = math.inf


@dataclass(frozen=True)
class Relay:
    url: str
    counts_port: int

    def crossed(self) -> tuple[int, int]:
        """The bytes that have gone to the server, and come from it."""
        with socket.create_connection(("127.0.0.1", self.counts_port)) as connection:
            up, down = json.loads(connection.recv(100))
        return up, down


@contextmanager
def relay_to(url: str, link: Link, folder: Path) -> Iterator[Relay]:
    address, port, counts_port = urlsplit(url), free_port(), free_port()
    command = [sys.executable, "-m", __name__, address.port, port, counts_port, link.round_trip, link.bytes_per_second]
    with server(command, counts_port, folder / "relay.log"):
        yield Relay(address._replace(netloc=f"127.0.0.1:{port}").geturl(), counts_port)


@contextmanager
def through(link: Link | None, url: str, folder: Path) -> Iterator[str]:
    """The address by which to reach a server over the link, or without one directly."""
    if not link:
        yield url
        return
    with relay_to(url, link, folder) as relay:
        yield relay.url


class _Line:
    """One direction."""

    def __init__(self, link: Link) -> None:
        self._link, self._free_at, self.crossed = link, 0.0, 0

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_PIECES_IN_FLIGHT)

        async def take() -> None:
            piece = b"some"
            while piece:
                piece = await reader.read(_PIECE if math.isinf(self._link.bytes_per_second) else _PIECE // 8)
                self._free_at = max(self._free_at, time.monotonic()) + len(piece) / self._link.bytes_per_second
                self.crossed += len(piece)
                await on_the_way.put((self._free_at + self._link.round_trip / 2, piece))
                await _until(self._free_at - _AHEAD)

        async def deliver() -> None:
            while True:
                arrival, piece = await on_the_way.get()
                await _until(arrival)
                if not piece:
                    return writer.write_eof()
                writer.write(piece)
                await writer.drain()

        async with asyncio.TaskGroup() as both:
            both.create_task(take())
            both.create_task(deliver())


async def _until(moment: float) -> None:
    if (left := moment - time.monotonic()) > 0:
        await asyncio.sleep(left)


async def _serve(behind: int, port: int, counts_port: int, link: Link) -> None:
    up, down = _Line(link), _Line(link)

    async def connect(front_reader: asyncio.StreamReader, front: asyncio.StreamWriter) -> None:
        with closing(front), suppress(OSError, ExceptionGroup):
            await asyncio.sleep(link.round_trip)
            back_reader, back = await asyncio.open_connection("127.0.0.1", behind, limit=_PIECE)
            with closing(back):
                async with asyncio.TaskGroup() as both:
                    both.create_task(up.carry(front_reader, back))
                    both.create_task(down.carry(back_reader, front))

    def count(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            writer.write(json.dumps([up.crossed, down.crossed]).encode())

    await asyncio.start_server(connect, "127.0.0.1", port, limit=_PIECE)
    await (await asyncio.start_server(count, "127.0.0.1", counts_port)).serve_forever()


if __name__ == "__main__":
    behind, port, counts_port = map(int, sys.argv[1:4])
    uvloop.run(_serve(behind, port, counts_port, Link(*map(float, sys.argv[4:]))))
