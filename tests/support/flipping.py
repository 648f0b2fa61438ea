"""A relay that damages what is sent through it."""

import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

MARK = b"flip-here"


class Relay(ThreadingTCPServer):
    """Passes connections on to a site, and flips a bit in the last byte of `mark` the first `flips` times it passes."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), BaseRequestHandler)
        self.port, self.mark, self.flips, self.sent = port, MARK, 1, bytearray()

    def finish_request(self, front, address):
        with socket.create_connection(("127.0.0.1", self.port)) as back, suppress(OSError):
            threading.Thread(target=self._answer, args=(back, front), daemon=True).start()
            tail = b""
            while data := front.recv(2**20):
                self.sent += data
                if self.flips and (at := (tail + data).find(self.mark)) >= 0:
                    self.flips -= 1
                    data = bytearray(data)
                    data[at + len(self.mark) - 1 - len(tail)] ^= 1
                tail = (tail + data)[1 - len(self.mark) :]
                back.sendall(data)
            back.shutdown(socket.SHUT_RDWR)

    def _answer(self, back, front):
        with suppress(OSError):
            while data := back.recv(2**20):
                front.sendall(data)
            front.shutdown(socket.SHUT_RDWR)


@contextmanager
def flipping_relay(url):
    with Relay(int(url.rpartition(":")[2])) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        relay.url = f"http://127.0.0.1:{relay.server_address[1]}"
        yield relay
        relay.shutdown()
