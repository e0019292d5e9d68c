"""An app with one job of each kind. A job's `jobClass` chooses among them."""

import os
from collections.abc import Sequence

from belfry_sdk import Context, Jobs

jobs = Jobs()
open_orders = [1, 2, 3]


@jobs.simple("Greet")
def greet(context: Context) -> int:
    """Waits for as many seconds as its parameter says, and fails if that is not a number."""
    print(f"hello {context.shard_parameter} from process {os.getpid()}")
    if context.parameter:
        context.progress(50, "waiting")
        context.wait(int(context.parameter))
    return os.getpid()


def ship(context: Context, orders: Sequence[int]) -> None:
    print(f"shipped {orders}")
    del open_orders[: len(orders)]


jobs.dataflow("Orders", lambda context: open_orders[:2], ship)


@jobs.simple("Countdown")
def count_down(context: Context) -> str | None:
    if not context.state:
        return "lift-off"
    context.save(context.state - 1)
    context.sleep(0.05)
    return None


if __name__ == "__main__":
    jobs.serve()
