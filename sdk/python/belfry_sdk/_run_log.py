"""The lines that an attempt inside an application sends to its run."""

import logging
import threading
from contextvars import ContextVar

# What the scheduler keeps of an attempt's log.
MAX_LOG_BYTES = 64 << 10


class RunLog:
    """Keeps the end of what is written."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._lock = threading.Lock()

    def write_line(self, line: str) -> None:
        with self._lock:
            self._bytes += line.encode(errors="replace") + b"\n"
            del self._bytes[:-MAX_LOG_BYTES]

    def text(self) -> str:
        with self._lock:
            return self._bytes.decode(errors="ignore")


current: ContextVar[RunLog | None] = ContextVar("belfry_run_log", default=None)


class RunLogHandler(logging.Handler):
    """Add it to a logger, and what is logged on the thread of an `Instance`'s shard goes to its run too."""

    def emit(self, record: logging.LogRecord) -> None:
        if log := current.get():
            try:
                log.write_line(self.format(record))
            except Exception:  # noqa: BLE001 (as in every handler, a bad record must not fail the caller)
                self.handleError(record)
