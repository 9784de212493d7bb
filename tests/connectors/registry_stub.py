"""A schema registry that keeps what it is given, for tests of the formats."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def registry_stub():
    """Gives its URL and its list of schemas. A schema's id is its place there, from 1."""
    schemas = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            schemas.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"])
            self.answer(200, {"id": len(schemas), "schema": schemas[-1], "version": 1})

        def do_GET(self):
            number = int(self.path.partition("?")[0].rpartition("/")[2])
            if number > len(schemas):
                return self.answer(404, {"error_code": 40403, "message": "no such schema"})
            self.answer(200, {"schema": schemas[number - 1]})

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", schemas
        finally:
            server.shutdown()
