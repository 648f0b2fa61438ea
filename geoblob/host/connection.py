"""One HTTP connection: uvicorn's, with limits on what a client can make it hold, and for how long.

This is the only file that relies on the insides of uvicorn's protocol class.
"""

import asyncio
import socket
from contextlib import suppress
from typing import Any

import httptools
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from geoblob.host.sendfile import send_file
from shared.settings import Settings
from shared.streams import SENDS_FILES, FileRange
from shared.units import CHUNK, format_size
from shared.web.problems import problem_response
from shared.wire.errors import GeoblobError
from shared.wire.replication import REPLICATION_PATH

WRITE_SIZE = 2**16
"""Responses are written in pieces of this size, so that even a slow reader is seen to move."""
_MAX_PIPELINED = 32
_HEAD_DEADLINE = 60
"""Seconds for a whole head, or for the rest of a refused body, however steadily it arrives."""
_SECONDARY_SILENCES = 120
"""How many silence timeouts a secondary may read nothing for, since that is how it keeps to its bandwidth limit."""


def keep_alive_timeout(settings: Settings) -> int:
    """By default longer than clients and proxies keep an idle connection, so that they close first."""
    return max(round(2.5 * settings.silence_timeout), 1)


class Connection(HttpToolsProtocol):
    def __init__(self, config: Config, state: ServerState, settings: Settings) -> None:
        super().__init__(config, state, app_state={})
        self._silence_timeout = settings.silence_timeout
        # A header of metadata takes up to 16 bytes for each one that counts as metadata.
        self._max_head = 2**15 + 16 * settings.max_metadata_size
        self._head_size = 0  # of the head, or the trailers, being parsed
        self._bytes_since_body = 0  # what has arrived since the last head's end or byte of a body
        self._in_body = False
        self._ignoring_input = False
        self._unanswered: list[RequestResponseCycle] = []
        self._seconds_silent = 0  # since the client last sent anything
        self._seconds_owing = 0  # since it began the head, or was refused the body, that it has not finished
        self._seconds_unread = 0  # since it last took a piece of a response

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(high=WRITE_SIZE // 2)
        # Else the kernel takes megabytes for a reader that has stopped, and hides the progress of one that is slow.
        self._limit_unsent(2 * WRITE_SIZE)

    def _limit_unsent(self, size: int) -> None:
        with suppress(OSError):
            self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, size)

    def connection_lost(self, exc: Exception | None) -> None:
        self._abandon_requests()  # uvicorn tells only the last of those that are pipelined
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """Close once the current answer is out.

        TLS would wait for a goodbye that an idle client never sends. Ending the reads still lets the writes out.
        """
        ours = self.transport.get_extra_info("socket")
        super().shutdown()
        if self._ignoring_input and not self._unanswered:
            self.transport.close()
        if ours and self.scheme == "https" and self.transport.is_closing():
            with suppress(OSError), ours.dup() as twin:
                twin.shutdown(socket.SHUT_RD)

    def tick(self) -> None:
        """Count a second, and drop a client that has kept the connection waiting for too long.

        Ticks are counted instead of reading a clock, so that a pause of this process is not blamed on the client.
        """
        if self.transport.get_write_buffer_size() or self.flow.write_paused or self.transport.is_closing():
            self._seconds_unread += 1
            if self._seconds_unread > self._silence_timeout * (_SECONDARY_SILENCES if self._serves_a_site() else 1):
                self.transport.abort()
            return
        self._seconds_unread = 0
        if self._unanswered:  # a route is at work, and times its own reads
            return
        self._seconds_silent += 1
        if self.cycle and not (self._in_body or self._head_size or self._bytes_since_body):  # between requests
            if self._seconds_silent > self.timeout_keep_alive:
                self.transport.close()
            return
        self._seconds_owing += 1
        deadline = max(_HEAD_DEADLINE, self._silence_timeout)
        if self._seconds_silent > self._silence_timeout or self._seconds_owing > deadline:
            if self._head_size and not self._ignoring_input:
                self._refuse(GeoblobError("upload_stalled", "The request's headers did not arrive in time."))
            self.transport.close()

    def _serves_a_site(self) -> bool:
        cycle = self._unanswered[0] if self._unanswered else self.cycle
        return bool(cycle) and "auth" in cycle.scope and cycle.scope["path"].startswith(f"{REPLICATION_PATH}/")

    def resume_writing(self) -> None:
        self._seconds_unread = 0
        if self._serves_a_site():  # few and trusted, and each small refill would cost a turn of the loop
            self._limit_unsent(2 * CHUNK)
        super().resume_writing()

    def data_received(self, data: bytes) -> None:
        self._seconds_silent = 0
        if self._ignoring_input:
            return
        self._bytes_since_body += len(data)
        try:
            self._parse(data)
            # The parser reports no header before its end, and no chunk extension at all.
            self._check_head(self._bytes_since_body)
        except GeoblobError as error:
            self._refuse(error)

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                # The parser takes all that follows an offer to upgrade for the new protocol, even the request's body.
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError as error:
                if isinstance(error.__context__, GeoblobError):
                    raise error.__context__ from None
                cause = "Invalid address" if error.__context__ else error
                raise GeoblobError("bad_request", f"This is not valid HTTP/1.1: {cause}.") from None

    def _head_without_upgrade(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if all(name != b"upgrade" for name, _ in self.headers):  # so the method is CONNECT
            raise GeoblobError("bad_request", "This is a geoblob site, not a proxy.")
        headers = (b"%s:%s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(headers))

    def on_message_begin(self) -> None:
        if len(self._unanswered) >= _MAX_PIPELINED:
            raise GeoblobError("bad_request", "Too many requests are waiting on this connection.")
        self._head_size = 0
        super().on_message_begin()

    def on_url(self, url: bytes) -> None:
        self._head_size += len(url)
        self._check_head(self._head_size)
        super().on_url(url)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_size += len(name) + len(value) + len(b": \r\n")
        self._check_head(self._head_size)
        if not self._in_body:  # uvicorn would pass a trailer off as a header
            super().on_header(name, value)

    def _check_head(self, size: int) -> None:
        if size > self._max_head:
            detail = f"A request's address and headers may total {format_size(self._max_head)} here."
            raise GeoblobError("headers_too_large", detail)

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():  # else it is parsed again
            super().on_headers_complete()
            self._unanswered.append(self.cycle)
            if self.scheme == "http" and self.scope["path"].startswith(f"{REPLICATION_PATH}/"):
                self._offer_to_send_files(self.cycle)
            self._in_body = True
            self._head_size = self._bytes_since_body = self._seconds_owing = 0

    def _offer_to_send_files(self, cycle: RequestResponseCycle) -> None:
        send_bytes = cycle.send

        async def send(message: Any) -> None:
            if not isinstance(part := message.get("body"), FileRange):
                await send_bytes(message)
            elif not cycle.disconnected:
                await self._send_file(cycle, part)

        cycle.scope["extensions"] = {SENDS_FILES: {}}
        cycle.send = send  # type: ignore[method-assign]

    async def _send_file(self, cycle: RequestResponseCycle, part: FileRange) -> None:
        self._limit_unsent(2 * CHUNK)
        if cycle.chunked_encoding:
            self.transport.write(b"%x\r\n" % len(part))
        else:
            cycle.expected_content_length -= len(part)
        try:
            await send_file(self.transport, part, self._silence_timeout * _SECONDARY_SILENCES)
        except (OSError, EOFError) as error:
            if not (isinstance(error, ConnectionError | TimeoutError) or self.transport.is_closing()):
                await part.on_error()
            cycle.disconnected = True
            self.transport.abort()
        if cycle.chunked_encoding and not self.transport.is_closing():
            self.transport.write(b"\r\n")

    def on_body(self, body: bytes) -> None:
        self._bytes_since_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._in_body:
            super().on_message_complete()
            self._in_body = False
            self._head_size = self._bytes_since_body = self._seconds_owing = 0

    def on_response_complete(self) -> None:
        self._unanswered = [cycle for cycle in self._unanswered if not cycle.response_complete]
        self._seconds_silent = self._seconds_unread = 0
        super().on_response_complete()
        self._unset_keepalive_if_required()  # `tick` keeps the time: uvicorn's timer ends for good at the next byte

    def _refuse(self, error: GeoblobError) -> None:
        """Take no more requests, and answer with the error unless that would garble another answer.

        What still arrives is dropped, because closing now would reset the connection before the answer is read.
        """
        self._ignoring_input = True
        if complete := self._unanswered[: -1 if self._in_body else None]:
            complete[-1].keep_alive = False  # the client sends the rest again, on a new connection
            return
        self._abandon_requests()
        if not (self._in_body and self.cycle.response_started):
            response = problem_response(error)
            headers = [*self.server_state.default_headers, *response.raw_headers, (b"connection", b"close")]
            lines = b"".join(b"%s: %s\r\n" % header for header in headers)
            self.transport.write(b"%s%s\r\n%s" % (STATUS_LINE[error.status], lines, response.body))
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.flow.resume_reading()

    def _abandon_requests(self) -> None:
        for cycle in self._unanswered:
            cycle.disconnected, cycle.waiting_for_100_continue = True, False
            cycle.message_event.set()
        self._unanswered = []
