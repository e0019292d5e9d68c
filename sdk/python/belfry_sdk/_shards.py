"""The attempts that an instance holds: their threads, and what is still to be reported of them."""

import functools
import threading
from collections.abc import Callable

from . import _run_log
from ._client import encode
from ._context import Context, Message

MAX_ENTRIES = 1000
# With one more result of the largest size, a report is still below the scheduler's 16 MiB.
MAX_REPORT_BYTES = 8 << 20


class Shards:
    def __init__(self, run: Callable[[Context], Message]) -> None:
        self._run = run
        #: Guards all that follows, and is notified of each change.
        self.changed = threading.Condition()
        #: Until a report of the result is answered, or the attempt is lost.
        self.held: dict[str, Context] = {}
        self.results: dict[str, bytes] = {}
        self.progress: dict[str, Message] = {}
        #: Also of attempts that are lost.
        self.thread_count = 0
        self.is_stopping = False
        self._is_abandoned = False

    def describe(self) -> Message:
        """Their part of a poll."""
        with self.changed:
            cancelled = [key for key, context in self.held.items() if context.cancelled]
            return {"held": list(self.held), "cancelled": cancelled, "stopping": self.is_stopping}

    def take_news(self, news: Message) -> None:
        with self.changed:
            for attempt in news.get("attempts", []):
                if attempt["id"] not in self.held and not self._is_abandoned:
                    self._begin(attempt)
            for key in news.get("cancel", []):
                if context := self.held.get(key):
                    context._cancelled.set()
            for key in news.get("lost", []):
                if context := self.held.get(key):
                    context._cancelled.set()
                self.forget(key)

    def forget(self, key: str) -> None:
        with self.changed:
            for entries in (self.held, self.results, self.progress):
                entries.pop(key, None)
            self.changed.notify_all()

    def next_report(self, max_results: int) -> tuple[list[str], bytes]:
        """The attempts whose results it has, and its body. Progress is sent only once."""
        with self.changed:
            results, size = dict[str, bytes](), 0
            for key, result in self.results.items():
                if len(results) == max_results or size > MAX_REPORT_BYTES:
                    break
                results[key], size = result, size + len(result)
            progress = [self.progress.pop(key) for key in list(self.progress)[:MAX_ENTRIES]]
        return list(results), b'{"results":[%b],"progress":%b}' % (
            b",".join(results.values()),
            encode(progress),
        )

    def fail(self, key: str, why: str) -> None:
        self._finish(key, {"status": "failed", "message": why})

    def begin_stopping(self) -> None:
        with self.changed:
            self.is_stopping = True
            for context in self.held.values():
                context._yields = True

    def abandon(self) -> None:
        """Cancels them all. A job that then returns has not done its work, so its result is dropped."""
        with self.changed:
            self._is_abandoned = True
            for context in self.held.values():
                context._cancelled.set()

    def _begin(self, attempt: Message) -> None:
        key, log = attempt["id"], _run_log.RunLog()
        context = Context(attempt, functools.partial(self._note_progress, key))
        context._on_log, context._yields = log.write_line, self.is_stopping
        self.held[key] = context
        name = f"belfry-{context.job_name}-{context.shard}"
        try:
            threading.Thread(target=self._execute, args=(key, context, log), name=name, daemon=True).start()
            self.thread_count += 1
        except RuntimeError as error:
            self.fail(key, f"the instance cannot start a thread: {error}")

    def _execute(self, key: str, context: Context, log: _run_log.RunLog) -> None:
        _run_log.current.set(log)
        try:
            self._finish(key, {**self._run(context), "log": log.text()})
        except BaseException as error:  # noqa: BLE001 (without a result, the run would never end)
            self.fail(key, type(error).__name__)
        finally:
            with self.changed:
                self.thread_count -= 1
                self.changed.notify_all()

    def _finish(self, key: str, result: Message) -> None:
        encoded = encode({**result, "id": key})
        with self.changed:
            if key in self.held and not self._is_abandoned:
                self.results[key] = encoded
                self.changed.notify_all()

    def _note_progress(self, key: str, percent: float, text: str) -> None:
        progress = {"id": key, "percent": max(0.0, min(100.0, float(percent))), "text": str(text)[:1000]}
        with self.changed:
            if key in self.held:
                self.progress[key] = progress
                self.changed.notify_all()
