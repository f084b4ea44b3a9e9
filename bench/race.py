"""Measures one workload on every runtime: outputs first, then alternating rounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from onnx.reference import ReferenceEvaluator

from bench.problem import Array, Failure, FirstRun, Problem
from bench.worker import Worker
from bench.workload import Workload, Yardstick

OURS = "tensorproof"

# Relative errors in norm that count as wrong. They tell a wrong answer from rounding; `check` is the strict judge.
TOLERANCE = 1e-4
NARROW_TOLERANCE = 4e-3
QUANTISED_TOLERANCE = 5e-2


@dataclass
class Row:
    """One quantity, of which less is better, for each runtime that gave the right outputs."""

    name: str
    target: float | None
    values: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    peak_mib: dict[str, float] = field(default_factory=dict)
    # Our error against the first peer that ran.
    error: float | None = None

    def record(self, runtime: str, value: float) -> None:
        """Keeps the best round, since other work on the machine only ever adds time."""
        self.values[runtime] = min(value, self.values.get(runtime, math.inf))

    def ratio(self) -> float | None:
        """The best peer's value over ours."""
        peers = [value for runtime, value in self.values.items() if runtime != OURS]
        return min(peers) / self.values[OURS] if peers and self.values.get(OURS) else None


def relative_error(outputs: list[Array], expected: list[Array]) -> float:
    """The largest error in norm among the outputs; infinite if a type or shape differs."""
    if [(x.dtype, x.shape) for x in outputs] != [(x.dtype, x.shape) for x in expected]:
        return math.inf
    pairs = [(x.astype(np.float64), y.astype(np.float64)) for x, y in zip(outputs, expected, strict=True)]
    # NumPy's norm would wake a BLAS pool, which spins while the runtimes are timed.
    errors = [math.sqrt(np.square(x - y).sum() / (np.square(y).sum() or 1)) for x, y in pairs]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def duration_error(outputs: list[Array], expected: list[Array]) -> float:
    """The largest relative error of a waveform's length; infinite if a sample is not finite."""
    pairs = zip(outputs, expected, strict=True)
    return max(abs(x.size / y.size - 1) if np.isfinite(x).all() else math.inf for x, y in pairs)


@dataclass(frozen=True)
class Expected:
    outputs: list[Array]
    tolerance: float
    error: Callable[[list[Array], list[Array]], float] = relative_error


def peer_yardstick(outputs: list[Array]) -> Expected:
    is_narrow = any(output.itemsize <= 2 for output in outputs)
    return Expected(outputs, NARROW_TOLERANCE if is_narrow else TOLERANCE)


def own_yardstick(workload: Workload, problem: Problem, workers: dict[str, Worker]) -> Expected | None:
    """What we are held to where the peers' outputs are no guide. They are then not judged."""
    if workload.yardstick is Yardstick.FLOAT64:
        feeds = {name: array.astype(np.float64) for name, array in problem.feeds.items()}
        outputs = ReferenceEvaluator(problem.model).run(None, feeds)
        return Expected([np.asarray(output, np.float32) for output in outputs], TOLERANCE)
    if workload.yardstick in (Yardstick.UNOPTIMISED, Yardstick.DURATION) and "onnxruntime" in workers:
        plain, optimised = (workers["onnxruntime"].load(replace(problem, unoptimised=it)) for it in (True, False))
        # Their memory must not count against the run that is raced.
        workers["onnxruntime"].stop()
        if isinstance(plain, FirstRun) and isinstance(optimised, FirstRun):
            error = duration_error if workload.yardstick is Yardstick.DURATION else relative_error
            spread = error(optimised.outputs, plain.outputs)
            return Expected(plain.outputs, max(QUANTISED_TOLERANCE, 2 * spread), error)
    return None


def first_runs(workload: Workload, problem: Problem, workers: dict[str, Worker], row: Row) -> dict[str, FirstRun]:
    """Loads the problem everywhere, and returns the runs that agree with the first peer's."""
    runs: dict[str, FirstRun] = {}
    own = own_yardstick(workload, problem, workers)
    for runtime in sorted(workers, key=lambda runtime: runtime == OURS):
        if runtime == "pytorch" and not problem.cast_to:
            continue
        run = workers[runtime].load(problem)
        if isinstance(run, Failure):
            row.failures[runtime] = f"failed: {run.reason}"
            continue
        expected = own or peer_yardstick(next(iter(runs.values()), run).outputs)
        error = expected.error(run.outputs, expected.outputs)
        if runtime == OURS and runs:
            row.error = error
        if error <= expected.tolerance or (own and runtime != OURS):
            runs[runtime] = run
        else:
            row.failures[runtime] = f"wrong: relative error {error:.1e}"
    return runs


def steady(workload: Workload, workers: dict[str, Worker], seconds: float, rounds: int) -> list[Row]:
    """Milliseconds a call, once warm."""
    row = Row(workload.name, workload.target)
    entrants = list(first_runs(workload, workload.build(), workers, row))
    for _ in range(rounds):
        for runtime in entrants:
            median = workers[runtime].time(seconds / rounds / len(entrants))
            if isinstance(median, Failure):
                row.failures.setdefault(runtime, f"failed: {median.reason}")
            else:
                row.record(runtime, median * 1e3)
    row.values = {runtime: value for runtime, value in row.values.items() if runtime not in row.failures}
    return [row]


def changing(workload: Workload, workers: dict[str, Worker], rounds: int) -> list[Row]:
    """Milliseconds for a series of shapes that a new process has not seen, and that process's peak memory."""
    row, problem = Row(workload.name, workload.target), workload.build()
    for _ in range(rounds):
        for worker in workers.values():
            worker.stop()
        for runtime in first_runs(workload, problem, workers, row):
            series = workers[runtime].play()
            if isinstance(series, Failure):
                row.failures[runtime] = f"failed: {series.reason}"
            else:
                row.record(runtime, series.seconds * 1e3)
                row.peak_mib[runtime] = series.peak_mib
    return [row]


def cold(workload: Workload, workers: dict[str, Worker], rounds: int) -> list[Row]:
    """Milliseconds from the file to a first result, and the peak memory that adds, in new processes."""
    start, memory = Row(f"{workload.name}, first result (ms)", 2), Row(f"{workload.name}, peak memory (MiB)", 1)
    problem = workload.build()
    for _ in range(rounds):
        for worker in workers.values():
            worker.stop()
        for runtime, run in first_runs(workload, problem, workers, start).items():
            start.record(runtime, run.seconds * 1e3)
            memory.record(runtime, run.peak_mib)
    return [start, memory]
