"""The twin of rust_app.rs. It takes its options as JSON, and answers a line for each command."""

import json
import logging
import os
import sys

from belfry_sdk import Context, Instance, Jobs, Listener, RunLogHandler

options = json.loads(sys.argv[1])
logging.getLogger("app").addHandler(RunLogHandler())


class Around(Listener):
    def before(self, context: Context) -> None:
        context.log("before")

    def after(self, context: Context, error: BaseException | None) -> None:
        context.log(f"after, {'failed' if error else 'fine'}")


jobs = Jobs([Around()])


class Unprintable(Exception):
    def __str__(self) -> str:
        raise TypeError


@jobs.simple("greet")
def greet(context: Context) -> str:
    logging.getLogger("app").warning("hello %s", context.shard_parameter)
    if context.parameter == "fail":
        raise ValueError("it was told to fail")
    if context.parameter == "unprintable":
        raise Unprintable
    if context.parameter == "chatter":
        context.log("é" * 100_000)
    return context.shard_parameter


@jobs.simple("wait")
def wait(context: Context) -> None:
    context.progress(40, "waiting")
    try:
        while not os.path.exists(options["gate"]):
            context.wait(0.02)
    finally:
        with open(options["marks"], "a") as marks:
            marks.write(f"{'cancelled' if context.cancelled else 'finished'}\n")


def fetch(context: Context) -> list[int]:
    if context.parameter == "endless":
        context.progress(0, "fetching")
        context.wait(0.02)
        return [0]
    return batches.pop(0) if batches else []


batches = [[1, 2], [3]]
jobs.dataflow("orders", fetch, lambda context, items: context.log(f"shipped {items}"))


@jobs.simple("countdown")
def countdown(context: Context) -> None:
    if context.state:
        context.save(context.state - 1)
        context.sleep(0.01)


try:
    instance = Instance(jobs, options["url"], options["token"], ca_file=options["caFile"])
    for name, definition in options["jobs"].items():
        instance.register(name, definition, overwrite=options["overwrite"], max_shards=4)
except (ValueError, LookupError) as error:
    print(error, flush=True)
    sys.exit()
with instance:
    print("started", flush=True)
    for line in sys.stdin:
        command, seconds = line.split()
        try:
            answer = (instance.stop if command == "stop" else instance.wait_until_ready)(float(seconds))
            print(json.dumps(answer), flush=True)
        except RuntimeError as error:
            print(error, flush=True)
