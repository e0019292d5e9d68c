"""A replica for the tests. It answers with its version, and is unhealthy while a file of its shard's name exists."""

import os
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SHARD = os.environ["BELFRY_SHARD"]
FOLDER = Path(os.environ["FOLDER"])
VERSION = sys.argv[1] if len(sys.argv) > 1 else os.environ["VERSION"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        is_sick = VERSION == "broken" or (FOLDER / f"sick-{SHARD}").exists()
        body = b"the disk is full" if is_sick else VERSION.encode()
        self.send_response(500 if is_sick else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def mark(what):
    with (FOLDER / "marks").open("a") as marks:
        marks.write(f"{what} {SHARD} {VERSION}\n")


def stop(*_):
    # It does not finish its requests, so one that reaches it now fails.
    mark("stop")
    os._exit(0)


signal.signal(signal.SIGTERM, stop)
server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["BELFRY_PORT_HTTP"])), Handler)
mark("start")
server.serve_forever()
