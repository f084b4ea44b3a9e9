"""Races tensorproof against other runtimes through their Python APIs.

Ratio is the best correct peer's figure over ours; Error is ours against the first peer, in relative norm.
Exits with 1 if tensorproof failed or was wrong on any row.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from bench import race, report
from bench.problem import Failure
from bench.runtimes import RUNTIMES
from bench.suites import contrib, drawn, families, headline, models, shipped
from bench.worker import Worker
from bench.workload import Workload

SUITES: dict[str, Callable[[argparse.Namespace], list[Workload]]] = {
    "shipped": lambda args: shipped.workloads(args.models, shipped.TARGETS),
    "others": lambda args: shipped.workloads(args.models, shipped.OTHERS),
    "headline": lambda args: headline.workloads(args.models),
    "random": lambda args: drawn.workloads(args.seed, args.count),
    "families": lambda _: families.workloads(),
    "contrib": lambda _: contrib.workloads(),
    "models": lambda args: models.workloads(args.models),
    "cold": lambda args: models.headline_workloads(args.models),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("suite", nargs="?", default="headline", choices=SUITES)
    add("--only", action="append", metavar="GLOB", help="race only the rows that match; may be repeated")
    add("--list", action="store_true", help="print the rows' names and stop")
    add("--models", type=Path, default=os.environ.get("BENCH_MODELS"), help="the models' folder [$BENCH_MODELS]")
    add("--threads", type=int, default=2)
    add("--seconds", type=float, default=0.6, help="time spent measuring each row")
    add("--rounds", type=int, default=4, help="turns that each runtime gets; its best median counts")
    add("--seed", type=int, default=0, help="of the random suite")
    add("--count", type=int, default=30, help="rows in the random suite")
    add("--peers", nargs="*", choices=RUNTIMES, default=["onnxruntime", "openvino", "pytorch"])
    add("--python", action="append", default=[], metavar="RUNTIME=PATH", help="another interpreter for one runtime")
    add("--explain", action="store_true", help="say why a peer failed")
    return parser.parse_args()


def start_workers(args: argparse.Namespace, cleanup: ExitStack) -> dict[str, Worker]:
    """Starts the runtimes that are installed, and prints which they are."""
    pythons = dict(choice.split("=", 1) for choice in args.python)
    workers, versions = {}, []
    for runtime in [race.OURS, *args.peers]:
        worker = Worker(runtime, pythons.get(runtime, sys.executable), args.threads)
        cleanup.callback(worker.stop)
        version = worker.version()
        if isinstance(version, Failure):
            print(f"Leaving out {runtime}: {version.reason}", file=sys.stderr)
        else:
            workers[runtime] = worker
            versions.append(f"{runtime} {version}")
    print(f"Suite {args.suite}, {args.threads} threads, times in ms: {', '.join(versions)}\n")
    return workers


def measure(args: argparse.Namespace, workloads: list[Workload], workers: dict[str, Worker]) -> Iterator[race.Row]:
    for workload in workloads:
        if args.suite == "cold":
            yield from race.cold(workload, workers, args.rounds)
        elif args.suite in ("shipped", "others"):
            yield from race.changing(workload, workers, args.rounds)
        else:
            yield from race.steady(workload, workers, args.seconds, args.rounds)


def main() -> int | str:
    args = parse_arguments()
    workloads = [w for w in SUITES[args.suite](args) if any(fnmatchcase(w.name, glob) for glob in args.only or ["*"])]
    if not workloads:
        return "No row matches. --list prints the names, and whole models need --models."
    if args.list:
        print(*(workload.name for workload in workloads), sep="\n")
        return 0
    with ExitStack() as cleanup:
        workers = start_workers(args, cleanup)
        rows = report.print_table(list(workers), measure(args, workloads, workers), args.explain)
    return int(any(race.OURS not in row.values for row in rows))


if __name__ == "__main__":
    sys.exit(main())
