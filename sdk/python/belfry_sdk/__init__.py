"""Write jobs for the Belfry scheduler: register them in `Jobs`, and call its `serve`."""

from ._context import Cancelled, Child, Context
from ._jobs import Jobs, Listener
from ._local import ShardResult

__all__ = ["Cancelled", "Child", "Context", "Jobs", "Listener", "ShardResult"]
