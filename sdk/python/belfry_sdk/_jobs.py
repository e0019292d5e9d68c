"""The set of jobs that a program offers."""

import json
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from . import _local, _worker
from ._context import Context, Message

Job = Callable[[Context], Any]
JobT = TypeVar("JobT", bound=Job)
Item = TypeVar("Item")

# More than the agent keeps of a message or an error.
MAX_TEXT_CHARACTERS = 4096
# The agent ends a worker that sends a line of over 4 MiB.
MAX_RESULT_BYTES = 4_000_000


class Listener:
    """Is called around every attempt: `before` in the order of registration, and `after` in the reverse."""

    def before(self, context: Context) -> None:
        """An exception fails the attempt without running the job."""

    def after(self, context: Context, error: BaseException | None) -> None:
        """Is called if its `before` returned."""


class Jobs:
    """An attempt gets the job that its `jobClass` names, or else that of its own name, or the only one."""

    def __init__(self, listeners: Iterable[Listener] = ()) -> None:
        self._jobs: dict[str, Job] = {}
        self._listeners = list(listeners)

    def simple(self, name: str) -> Callable[[JobT], JobT]:
        """Decorates a job. What it returns is its output, and an exception fails the attempt."""

        def register(job: JobT) -> JobT:
            if self._jobs.setdefault(name, job) is not job:
                raise ValueError(f"there are two jobs named '{name}'")
            return job

        return register

    def dataflow(
        self,
        name: str,
        fetch: Callable[[Context], Sequence[Item] | None],
        process: Callable[[Context, Sequence[Item]], object],
    ) -> None:
        """Adds a job that processes one batch, or with the prop `streaming.process=true` all of them."""

        @self.simple(name)
        def flow(context: Context) -> None:
            streams = context.props.get("streaming.process", "").strip().lower() == "true"
            while (items := fetch(context)) is not None and len(items) > 0:
                process(context, items)
                if not streams or context.cancelled or context._yields:
                    return

    def serve(self) -> None:
        """Runs the agent's attempts on this thread until it has no more. The program should then exit."""
        _worker.serve(self._run)

    def run_locally(
        self,
        name: str,
        *,
        shard_parameters: Sequence[str] = ("",),
        parameter: str = "",
        props: Mapping[str, str] | None = None,
        state: Any = None,
        inputs: Sequence[Message] = (),
    ) -> list[_local.ShardResult]:
        """For tests: runs a shard for each parameter, with no scheduler, no retries and instant sleeps."""
        shared = {
            "jobParameter": parameter,
            "props": dict(props or {}),
            "state": state,
            "inputs": list(inputs),
        }
        shared["shardingTotalCount"] = len(shard_parameters)
        return [
            _local.run_shard(self._run, name, {**shared, "shardingItem": shard, "shardingParameter": own})
            for shard, own in enumerate(shard_parameters)
        ]

    def _run(self, context: Context) -> Message:
        """Gives the fields of the protocol's `result`."""
        try:
            output = self._run_within(self._listeners, context)
            result = {"status": "succeeded", "message": context.message, **context._step}
            if output is not None:
                result["output"] = output
            return _as_json(result)
        except BaseException as error:  # Whatever a job raises is its result.
            if isinstance(error, KeyboardInterrupt):
                raise
            traceback.print_exc()
            failure = {
                "status": "failed",
                "message": f"{type(error).__name__}: {error}",
                "error": traceback.format_exc(),
            }
            try:
                return _as_json({**context._step, **failure})
            except (TypeError, ValueError):
                return _as_json(failure)

    def _run_within(self, listeners: list[Listener], context: Context) -> Any:
        if not listeners:
            return self._choose(context.job_name, context._attempt.get("jobClass"))(context)
        listeners[0].before(context)
        try:
            output = self._run_within(listeners[1:], context)
        except BaseException as error:
            listeners[0].after(context, error)
            raise
        listeners[0].after(context, None)
        return output

    def _choose(self, job_name: str, job_class: str | None) -> Job:
        name = job_class or job_name
        if name in self._jobs:
            return self._jobs[name]
        if len(self._jobs) == 1 and not job_class:
            return next(iter(self._jobs.values()))
        raise LookupError(
            f"this program has no job '{name}'; set jobClass to one of: {', '.join(sorted(self._jobs))}"
        )


def _as_json(result: Message) -> Message:
    """The result as the scheduler will see it. Raises for a value that JSON cannot hold."""
    for name in ("message", "error"):
        if result.get(name) is not None:
            result[name] = str(result[name])[:MAX_TEXT_CHARACTERS]
    # A file name that is not UTF-8 leaves surrogates in a string, which are no text in JSON.
    text = json.dumps(result, allow_nan=False, ensure_ascii=False).encode(errors="replace")
    if len(text) > MAX_RESULT_BYTES:
        raise ValueError("the result is over the limit of 4 MB")
    copy: Message = json.loads(text)
    return copy
