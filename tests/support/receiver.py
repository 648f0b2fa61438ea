"""A webhook's receiver on loopback, which checks each signature with the `standardwebhooks` library."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

from tests.support.machine import free_port


class Receiver:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/hook"
        self.status, self.secret = 204, None
        self.answering = threading.Event()
        self.answering.set()
        self.requests = []  # the path, headers, body and status of each
        self._server = None

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, hangs = self.rfile.read(int(self.headers["Content-Length"])), not receiver.answering.is_set()
                receiver.requests.append((self.path, dict(self.headers), body, status := not hangs and receiver.status))
                if hangs:
                    receiver.answering.wait()
                    return
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def close(self):
        self.answering.set()
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    def taken(self):
        """The payloads that it has answered with a success."""
        verify = Webhook(self.secret).verify
        return [verify(body, headers) for _, headers, body, status in [*self.requests] if status == 204]

    def keys(self):
        return [payload["data"]["key"] for payload in self.taken()]
