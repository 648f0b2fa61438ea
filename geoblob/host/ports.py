"""Listening sockets."""

import errno
import socket

from shared.wire.errors import GeoblobError


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, UnicodeError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise GeoblobError(
                "port_in_use", f"Port {port} is in use. Stop what has it, or choose another with {flag}."
            ) from None
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise GeoblobError("cannot_listen", f"Cannot listen on {host} port {port}: {reason}.") from None


def free_port() -> int:
    with listen("127.0.0.1", 0) as probe:
        port: int = probe.getsockname()[1]
        return port


def local_url(listener: socket.socket, scheme: str = "http") -> str:
    """The address by which this machine reaches the socket."""
    return _url(listener, scheme, {"0.0.0.0": "127.0.0.1", "::": "::1"})


def outward_url(listener: socket.socket, scheme: str) -> str:
    """The best guess at the address by which other machines reach the socket."""
    return _url(listener, scheme, dict.fromkeys(("0.0.0.0", "::"), socket.gethostname()))


def _url(listener: socket.socket, scheme: str, instead: dict[str, str]) -> str:
    host, port = listener.getsockname()[:2]
    host = instead.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
