"""Clients that stop halfway through a request, or never read its answer. The ledger knows none of their keys."""

import socket
import ssl
from contextlib import ExitStack, suppress

from tests.chaos.additions import ONCE
from tests.chaos.load import WRITERS, hot_name

_EACH = 10
_TIMEOUT = 60


def stall_clients(site, random):
    """Returns once the site has dropped those that went silent."""
    process = random.choice(site.processes)

    def head(method, name):
        return f"{method} /api/v1/blobs/{name} HTTP/1.1\r\nHost: site\r\nAuthorization: Bearer {process.token}\r\n"

    with ExitStack() as stack, suppress(ConnectionError, ssl.SSLError):  # another fault has killed the site

        def send(text):
            connection = stack.enter_context(_connect(process))
            connection.sendall(text.encode())
            return connection

        silent = []
        for number in range(_EACH):
            send(f"{head('GET', hot_name(random, random.choice(WRITERS)))}\r\n" * 30)
            upload, size = head("PUT", f"{ONCE}/stalled-{number}"), random.choice([100, 300_000])
            silent += [send(""), send(upload), send(f"{upload}Content-Length: {size + 1}\r\n\r\n{'x' * size}")]
        for connection in silent:
            while connection.recv(2**16):
                pass


def _connect(process):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(_TIMEOUT)
    if ca_file := process.settings.get("ca_file"):
        connection = ssl.create_default_context(cafile=ca_file).wrap_socket(connection, server_hostname="127.0.0.1")
    with ExitStack() as on_failure:
        on_failure.enter_context(connection).connect(("127.0.0.1", process.port))
        on_failure.pop_all()
    return connection
