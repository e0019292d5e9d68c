"""What a job knows of its attempt, and what it can say back."""

import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

Message = dict[str, Any]


class Cancelled(Exception):
    """Raised by `Context.wait` when the attempt is cancelled or has timed out."""


@dataclass(frozen=True)
class Child:
    """A run to spawn, of the job that has this name in the scheduler."""

    job: str
    parameter: str | None = None
    state: Any = None


class Context:
    """One attempt of one shard."""

    def __init__(self, attempt: Message, on_progress: Callable[[float, str], None]) -> None:
        self._attempt = attempt
        self._on_progress = on_progress
        self._on_log: Callable[[str], None] = print
        # Set while a streaming job should end after its batch.
        self._yields = False
        self._cancelled = threading.Event()
        self._step: Message = {}
        self.job_name: str = attempt["jobName"]
        self.run_id: str = attempt["runId"]
        self.task_id: str = attempt["taskId"]
        self.scheduled_at = datetime.fromisoformat(attempt["scheduledAt"].replace("Z", "+00:00"))
        self.shard: int = attempt["shardingItem"]
        self.shard_count: int = attempt["shardingTotalCount"]
        self.shard_parameter: str = attempt["shardingParameter"]
        self.parameter: str = attempt["jobParameter"]
        self.attempt: int = attempt["attempt"]
        self.fencing_token: int = attempt["fencingToken"]
        self.props: dict[str, str] = attempt["props"]
        #: The children that it spawned last, or else its upstream runs, as the API shows them.
        self.inputs: list[Message] = attempt["inputs"]
        #: What the step before saved, or else the submission's state.
        self.state: Any = attempt.get("state")
        self.state_version: int = attempt["stateVersion"]
        #: Set it to have it kept on the attempt.
        self.message: str | None = None

    @property
    def cancelled(self) -> bool:
        """Whether the attempt was cancelled or timed out. It then has the job's `killGrace` to return."""
        return self._cancelled.is_set()

    def progress(self, percent: float, text: str = "") -> None:
        """Shows how far the attempt has got."""
        self._on_progress(percent, text)

    def log(self, line: object) -> None:
        """Adds a line to the run's log, from any thread."""
        self._on_log(str(line))

    def wait(self, seconds: float) -> None:
        """Sleeps, and raises `Cancelled` as soon as the attempt is cancelled."""
        if self._cancelled.wait(seconds):
            raise Cancelled("the attempt was cancelled")

    def save(self, state: Any, version: int = 0) -> None:
        """Gives the shard's next attempt this state, also if this one then fails."""
        self._step.update(state=state, stateVersion=version)

    def sleep(self, duration: float | timedelta) -> None:
        """Once the job has returned, has it called again after this long, with no process meanwhile."""
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
        self._step["sleep"] = f"{max(0, math.ceil(seconds * 1000))}ms"

    def spawn(self, children: Iterable[Child]) -> None:
        """Once the job has returned, starts these, and has it called again when they have all ended."""
        fields = (
            {key: value for key, value in vars(child).items() if value is not None} for child in children
        )
        self._step.setdefault("spawn", []).extend(fields)
