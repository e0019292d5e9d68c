"""Running jobs in a test, with no scheduler."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ._context import Context, Message

# A task that would sleep for ever must not hang its test.
MAX_STEPS = 10_000

FIRST_ATTEMPT: Message = {
    "runId": "local",
    "taskId": "local",
    "scheduledAt": "1970-01-01T00:00:00Z",
    "shardingItem": 0,
    "shardingTotalCount": 1,
    "shardingParameter": "",
    "props": {},
    "inputs": [],
    "stateVersion": 0,
}


@dataclass
class ShardResult:
    """How a shard ended. `error` is None if it succeeded."""

    error: str | None = None
    message: str | None = None
    output: Any = None
    state: Any = None
    steps: int = 0
    progress: list[tuple[float, str]] = field(default_factory=list)


def run_shard(run: Callable[[Context], Message], job: str, given: Message) -> ShardResult:
    attempt = {**FIRST_ATTEMPT, "jobName": job, **given}
    ended = ShardResult(state=attempt["state"])
    while ended.steps < MAX_STEPS:
        ended.steps += 1
        attempt.update(attempt=ended.steps, fencingToken=ended.steps, state=copy.deepcopy(ended.state))
        result = run(Context(attempt, lambda percent, text: ended.progress.append((percent, text))))
        ended.error, ended.message = result.get("error"), result["message"]
        waits = "sleep" in result or "spawn" in result
        if not (ended.error and waits):
            ended.output, ended.state = result.get("output", ended.output), result.get("state", ended.state)
            attempt["stateVersion"] = result.get("stateVersion", attempt["stateVersion"])
        if ended.error or not waits:
            return ended
        attempt["inputs"] = [run_child(run, child) for child in result.get("spawn", [])] or attempt["inputs"]
    ended.error = f"it had not ended after {MAX_STEPS} steps"
    return ended


def run_child(run: Callable[[Context], Message], child: Message) -> Message:
    ended = run_shard(
        run, child["job"], {"jobParameter": child.get("parameter", ""), "state": child.get("state")}
    )
    state = "failed" if ended.error else "succeeded"
    return {
        "id": "local",
        "jobName": child["job"],
        "state": state,
        "shards": [{"state": state, "output": ended.output}],
    }
