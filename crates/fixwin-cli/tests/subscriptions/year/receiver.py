"""Verifies webhooks with the standard's own package, and prints a line of JSON for each."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

port, secret = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            line = Webhook(secret).verify(body, dict(self.headers))
        except Exception as error:
            line = {"error": repr(error)}
        os.write(1, (json.dumps(line) + "\n").encode())
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """A node that is killed resets its idle connections."""


Server(("127.0.0.1", int(port)), Handler).serve_forever()
