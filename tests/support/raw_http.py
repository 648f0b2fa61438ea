"""Speaking HTTP over a bare socket, as no well-made client would."""

import http.client
import json
import socket
from types import SimpleNamespace


def connect(site, receive_buffer=None):
    connection = socket.socket()
    if receive_buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    connection.settimeout(20)
    connection.connect(("127.0.0.1", site.port))
    return connection


def head(method, path, token=None, *headers):
    lines = [f"{method} /api/v1/{path} HTTP/1.1", "Host: site", *([f"Authorization: Bearer {token}"] * bool(token))]
    return "\r\n".join([*lines, *headers, "", ""]).encode()


def answer_on(connection):
    """The next response. It is read unbuffered, so that those after it stay in the socket."""
    response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda mode: connection.makefile(mode, buffering=1)))
    response.begin()
    return response.status, response.read()


def problem_on(connection):
    status, body = answer_on(connection)
    return status, json.loads(body)["code"]


def rest_of(connection):
    """All that arrives until the site ends the connection."""
    received = bytearray()
    try:
        while piece := connection.recv(2**16):
            received += piece
    except ConnectionResetError:
        pass
    return bytes(received)
