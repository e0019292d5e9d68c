"""The worker's side of the protocol on `BELFRY_SOCKET`."""

import contextlib
import functools
import json
import os
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable

from ._context import Context, Message

VERSION = 1


class Connection:
    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        self._socket = socket.create_connection((host, int(port)))
        # The program may have set a default for all sockets, and this one is silent between fires.
        self._socket.settimeout(None)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._lock = threading.Lock()
        self.lines = self._socket.makefile("rb")

    def send(self, message: Message) -> None:
        line = json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"
        with self._lock:
            self._socket.sendall(line)

    def send_progress(self, attempt_id: str, percent: float, text: str) -> None:
        with contextlib.suppress(OSError):
            self.send(
                {
                    "type": "progress",
                    "id": attempt_id,
                    "percent": max(0.0, min(100.0, float(percent))),
                    "text": str(text),
                }
            )


def serve(run: Callable[[Context], Message]) -> None:
    if "BELFRY_SOCKET" not in os.environ:
        raise RuntimeError(
            "BELFRY_SOCKET is not set; Belfry must start this program, and run_locally runs its jobs without it"
        )
    connection = Connection(os.environ["BELFRY_SOCKET"])
    connection.send({"type": "hello", "version": VERSION, "key": os.environ.get("BELFRY_SOCKET_KEY")})
    hello = json.loads(connection.lines.readline() or "{}")
    if hello.get("type") != "hello":
        raise RuntimeError(f"the agent refused this worker: {hello.get('message')}")
    # On a pipe Python would hold output back, and a log could not be followed.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(line_buffering=True)
    attempts: queue.SimpleQueue[Context | None] = queue.SimpleQueue()
    threading.Thread(target=beat, args=(connection, hello["heartbeatMs"] / 1000), daemon=True).start()
    threading.Thread(target=read_orders, args=(connection, attempts), daemon=True).start()
    while context := attempts.get():
        result = run(context)
        sys.stdout.flush()
        sys.stderr.flush()
        connection.send({"type": "result", "id": context._attempt["id"], **result})


def beat(connection: Connection, seconds: float) -> None:
    with contextlib.suppress(OSError):
        while True:
            time.sleep(seconds)
            connection.send({"type": "heartbeat"})


def read_orders(connection: Connection, attempts: "queue.SimpleQueue[Context | None]") -> None:
    current = None
    try:
        with contextlib.suppress(OSError):
            for order in map(json.loads, connection.lines):
                if order["type"] == "attempt":
                    current = Context(order, functools.partial(connection.send_progress, order["id"]))
                    attempts.put(current)
                elif order["type"] == "cancel" and current and order["id"] == current._attempt["id"]:
                    current._cancelled.set()
    finally:
        if current:
            current._cancelled.set()
        attempts.put(None)
