"""Jobs inside a long-lived application: registering them, polling for their shards, and reporting."""

import contextlib
import logging
import os
import re
import secrets
import socket
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from ._client import CallFailed, Client, Schedulers, encode
from ._context import Message
from ._jobs import Jobs
from ._shards import MAX_ENTRIES, Shards

logger = logging.getLogger("belfry_sdk")

CALL_SECONDS = 10.0
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 1.0
# A stopping instance leaves between two polls, since a poll that came later would bring it back.
STOPPING_WAIT_SECONDS = 0.1
CANCEL_GRACE_SECONDS = 5.0
LEAVE_SECONDS = 2.0


@dataclass(frozen=True)
class Registration:
    body: bytes
    overwrite: bool
    max_shards: int


class Instance:
    """Runs the shards of `jobs` on threads of this process, when the scheduler gives them out.

    `url` may list several schedulers, with commas between them. An instance that has not reached any of
    them for `timeout` seconds is lost. As a context manager, it starts and stops.
    """

    def __init__(
        self, jobs: Jobs, url: str, token: str, *, ca_file: str | None = None, timeout: float = 10
    ) -> None:
        if not 1 <= timeout <= 3600:
            raise ValueError("timeout: must be from 1 to 3600 seconds")
        self._jobs, self._timeout = jobs, timeout
        schedulers = Schedulers(url, token, ca_file)
        self._polls, self._reports = Client(schedulers), Client(schedulers)
        self._shards = Shards(jobs._run)
        self._registrations: dict[str, Registration] = {}
        self._poller = threading.Thread(target=self._serve, name="belfry-polls", daemon=True)
        self._reporter = threading.Thread(target=self._report, name="belfry-reports", daemon=True)
        self._leaving = threading.Event()
        self._has_answer = threading.Event()
        self._refusals: dict[str, str] = {}
        self._failure: str | None = None
        #: Its name in the scheduler, from `start` on.
        self.id = ""

    def register(
        self,
        name: str,
        definition: Mapping[str, Any] | None = None,
        *,
        overwrite: bool = False,
        max_shards: int = 100,
    ) -> None:
        """Has it run this job, and store the `definition` if the job is new or with `overwrite`.

        The definition has the API's fields. It runs up to `max_shards` of the job's shards at once.
        """
        if self.id:
            raise RuntimeError("the instance has started; register its jobs before that")
        if name in self._registrations:
            raise ValueError(f"job '{name}' is registered twice")
        if max_shards < 1:
            raise ValueError("max_shards: must be at least 1")
        fields = {"maxConcurrentRuns": 1, **(definition or {}), "pull": True}
        self._jobs._choose(name, fields.get("jobClass"))
        self._registrations[name] = Registration(encode(fields), overwrite, max_shards)

    def start(self) -> None:
        """Returns at once, whether or not a scheduler answers."""
        if self.id:
            raise RuntimeError("an instance starts only once")
        if not self._registrations:
            raise RuntimeError("the instance has no job; call register first")
        host = re.sub("[^A-Za-z0-9-]", "", socket.gethostname().split(".")[0])[:40].strip("-") or "host"
        self.id = f"{host}-{os.getpid()}-{secrets.token_hex(4)}"
        self._poller.start()
        self._reporter.start()

    def wait_until_ready(self, timeout: float | None = None) -> bool:
        """Gives whether it joined in time. Raises `RuntimeError` if the scheduler refuses its token or a job."""
        if not self._has_answer.wait(timeout):
            return False
        if refusals := self._refusals:
            raise RuntimeError("; ".join(refusals.values()))
        return True

    def stop(self, grace: float = 30) -> bool:
        """Takes no more shards, finishes those that it has, and leaves.

        After `grace` seconds it cancels the rest, which end as lost, and gives False.
        """
        shards = self._shards
        if not self._poller.is_alive():
            return not shards.held
        shards.begin_stopping()
        self._polls.interrupt()
        with shards.changed:
            if not shards.changed.wait_for(lambda: not shards.held and not shards.thread_count, grace):
                shards.abandon()
                shards.changed.wait_for(lambda: not shards.thread_count, CANCEL_GRACE_SECONDS)
            self._leaving.set()
            shards.changed.notify_all()
        self._poller.join(3 * LEAVE_SECONDS)
        return not shards.held

    def __enter__(self) -> "Instance":  # noqa: PYI034 (Python 3.10 has no Self)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _serve(self) -> None:
        unregistered, bad_definitions = dict(self._registrations), dict[str, str]()
        pause, is_known = FIRST_PAUSE_SECONDS, False
        while not self._leaving.is_set():
            try:
                for name, job in list(unregistered.items()):
                    if not self._shards.is_stopping and (refusal := self._put_job(name, job)):
                        bad_definitions[name] = refusal
                    del unregistered[name]
                news = self._poll(self._timeout / 3 if is_known else 0)
            except CallFailed as failure:
                if failure.status is not None and failure.status < 500 and failure.status != 429:
                    self._note_refusals({**bad_definitions, "": str(failure)})
                elif not self._shards.is_stopping:
                    self._note_failure(str(failure))
                self._leaving.wait(pause)
                pause, is_known = min(2 * pause, LONGEST_PAUSE_SECONDS, self._timeout / 10), False
                continue
            pause, is_known = FIRST_PAUSE_SECONDS, True
            self._note_failure(None)
            refused = {entry["jobName"]: entry["message"] for entry in news.get("refused", [])}
            self._note_refusals({**refused, **bad_definitions})
        self._leave()

    def _leave(self) -> None:
        # A whole poll first, so that one which `stop` has cut short cannot arrive after the DELETE.
        with contextlib.suppress(CallFailed):
            self._poll(0)
        # While a shard's code still runs, leaving would start it elsewhere at once. A second try goes to the next scheduler.
        for _ in range(0 if self._shards.thread_count else 2):
            with contextlib.suppress(CallFailed):
                self._polls.call("DELETE", f"instances/{self.id}", b"", LEAVE_SECONDS)
                break
        self._polls.close()

    def _put_job(self, name: str, job: Registration) -> str | None:
        """Gives the reason if the definition is refused for good."""
        path = f"jobs/{quote(name, safe='')}"
        try:
            self._polls.call("PUT", path, job.body, CALL_SECONDS, if_new=not job.overwrite)
        except CallFailed as failure:
            if failure.status is None or failure.status >= 500 or failure.status in (401, 429):
                raise
            if failure.status != 412:
                return f"job '{name}' cannot be registered: {failure}"
        return None

    def _poll(self, wait: float) -> Message:
        poll = self._shards.describe()
        wait = min(wait, STOPPING_WAIT_SECONDS if poll["stopping"] else 25)
        poll.update(
            host=socket.gethostname(),
            timeout=f"{round(self._timeout * 1000)}ms",
            wait=f"{int(wait * 1000)}ms",
            jobs=[
                {"jobName": name, "maxShards": job.max_shards} for name, job in self._registrations.items()
            ],
        )
        # Short enough to try another scheduler before the instance is lost.
        limit = wait + max(1.0, self._timeout / 5)
        news = self._polls.call("POST", f"instances/{self.id}/poll", encode(poll), limit)
        with self._shards.changed:
            # Once it leaves, the scheduler gives the attempts that no poll has listed to others.
            if not self._leaving.is_set():
                self._shards.take_news(news)
        return news

    def _report(self) -> None:
        shards, pause, singly = self._shards, FIRST_PAUSE_SECONDS, 0
        while True:
            with shards.changed:
                shards.changed.wait_for(lambda: shards.results or shards.progress or self._leaving.is_set())
            if self._leaving.is_set():
                return self._reports.close()
            keys, body = shards.next_report(1 if singly else MAX_ENTRIES)
            try:
                self._reports.call("POST", f"instances/{self.id}/reports", body, CALL_SECONDS)
            except CallFailed as failure:
                # Results that are too much together go one by one, and one that is too much alone fails.
                if failure.status in (400, 413) and len(keys) == 1:
                    shards.fail(keys[0], f"its result was refused: {failure}")
                elif failure.status in (400, 413):
                    singly = len(keys)
                self._leaving.wait(pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
                continue
            pause, singly = FIRST_PAUSE_SECONDS, max(0, singly - 1)
            for key in keys:
                shards.forget(key)

    def _note_refusals(self, refusals: dict[str, str]) -> None:
        for subject, message in refusals.items():
            if subject not in self._refusals:
                logger.error("%s", message)
        self._refusals = refusals
        self._has_answer.set()

    def _note_failure(self, failure: str | None) -> None:
        if failure and not self._failure:
            logger.warning("no scheduler serves instance %s, which keeps trying: %s", self.id, failure)
        elif self._failure and not failure:
            logger.info("a scheduler serves instance %s again", self.id)
        self._failure = failure
