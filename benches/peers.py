"""Measures other schedulers with the task of the `overhead` benchmark, where they are installed.

Nomad is used if NOMAD_ADDR names one on this machine, and HyperQueue if its Python package can be imported.
"""

import importlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

Submit = Callable[[list[Path]], None]
SAMPLES = 30
PATIENCE_S = 300


def stamp_in(path: Path) -> int:
    deadline = time.monotonic() + PATIENCE_S
    while not (path.exists() and path.read_text().endswith("\n")):
        if time.monotonic() > deadline:
            sys.exit(f"error: no task wrote {path}")
        time.sleep(0.05)
    return int(path.read_text())


def compare(name: str, submit: Submit, burst: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)

        def seconds_for(names: range) -> float:
            paths = [Path(folder, str(number)) for number in names]
            time.sleep(0.2)
            began = time.time_ns()
            submit(paths)
            stamp_in(paths[-1])
            return (max(map(stamp_in, paths)) - began) / 1e9

        starts = [seconds_for(range(number, number + 1)) for number in range(SAMPLES + 1)]
        print(f"{name}, submit to start: median {1000 * statistics.median(starts[1:]):.1f} ms")
        print(f"{name}, runs a second: {burst / seconds_for(range(1000, 1000 + burst)):.1f}")


def nomad(address: str) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    name = f"belfry-peer-{os.getpid()}"

    def call(path: str, body: object, method: str = "POST") -> None:
        opener.open(
            urllib.request.Request(f"{address}/v1/{path}", json.dumps(body).encode(), method=method)
        ).read()

    task = {
        "Name": "stamp",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-c", "date +%s%N > ${NOMAD_META_out}"]},
        "Resources": {"CPU": 1, "MemoryMB": 10},
    }
    group = {"Name": "stamp", "Tasks": [task], "EphemeralDisk": {"SizeMB": 101}}
    job = {"ID": name, "Type": "batch", "ParameterizedJob": {"MetaRequired": ["out"]}, "TaskGroups": [group]}
    call("jobs", {"Job": job})

    def submit(paths: list[Path]) -> None:
        for path in paths:
            call(f"job/{name}/dispatch", {"Meta": {"out": str(path)}})

    try:
        compare("Nomad", submit, 200)
    finally:
        call(f"job/{name}?purge=true", None, "DELETE")


def hyperqueue() -> None:
    library, local = importlib.import_module("hyperqueue"), importlib.import_module("hyperqueue.cluster")
    worker = local.WorkerConfig(cores=os.cpu_count())
    with tempfile.TemporaryDirectory() as folder, local.LocalCluster(folder, worker) as cluster:
        client = cluster.client()

        def submit(paths: list[Path]) -> None:
            job = library.Job(default_workdir=folder)
            for path in paths:
                job.program(["/bin/sh", "-c", f"date +%s%N > {path}"], stdout=None, stderr=None)
            client.submit(job)

        compare("HyperQueue", submit, 2000)


def main() -> None:
    if sys.argv[1:] == ["hyperqueue"]:
        return hyperqueue()
    if importlib.util.find_spec("hyperqueue"):
        # Its server listens on every address, so it gets a network of its own.
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, __file__, "hyperqueue"]
        subprocess.run(["unshare", "--net", "--map-root-user", *inside], check=True)
    else:
        print("HyperQueue is skipped: the Python package hyperqueue is not installed")
    if address := os.environ.get("NOMAD_ADDR"):
        nomad(address)
    else:
        print("Nomad is skipped: NOMAD_ADDR is not set")


if __name__ == "__main__":
    main()
