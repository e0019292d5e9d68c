"""Write jobs for the Belfry scheduler: put them in `Jobs`, and call its `serve` or start an `Instance`."""

from ._context import Cancelled, Child, Context
from ._instance import Instance
from ._jobs import Jobs, Listener
from ._local import ShardResult
from ._run_log import RunLogHandler

__all__ = ["Cancelled", "Child", "Context", "Instance", "Jobs", "Listener", "RunLogHandler", "ShardResult"]
