"""A TCP relay on loopback that carries requests slowly, but steadily."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


@contextmanager
def slow_link(url, bytes_a_second):
    """Yields the address to use in place of `url`. Each connection has the whole rate, and answers are not slowed."""

    def carry(source, target, rate):
        with suppress(OSError):
            while piece := source.recv(2**14):
                target.sendall(piece)
                time.sleep(len(piece) / rate)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Relay(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as behind:
                opened.append(behind)
                answers = threading.Thread(target=carry, args=(behind, self.request, float("inf")))
                answers.start()
                carry(self.request, behind, bytes_a_second)
                answers.join()

    opened = []
    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
            for behind in opened:
                with suppress(OSError):
                    behind.shutdown(socket.SHUT_RDWR)
