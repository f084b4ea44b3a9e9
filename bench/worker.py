"""One runtime in a process of its own, paused except while it has been asked something.

Idle thread pools spin, so two runtimes that are awake together slow each other down.
"""

import os
import pickle
import resource
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from bench import runtimes
from bench.problem import Array, Failure, Feeds, FirstRun, Problem, Series


class Worker:
    """The race's handle on one runtime's process. A process that died is started again."""

    def __init__(self, runtime: str, python: str, threads: int) -> None:
        self.command = [python, "-m", "bench.worker", runtime, str(threads)]
        self.process: subprocess.Popen[bytes] | None = None

    def version(self) -> str | Failure:
        return self._ask("version")  # type: ignore[no-any-return]

    def load(self, problem: Problem) -> FirstRun | Failure:
        return self._ask("load", problem)  # type: ignore[no-any-return]

    def time(self, seconds: float) -> float | Failure:
        """The median time of the loaded call, over about `seconds` of runs."""
        return self._ask("time", seconds)  # type: ignore[no-any-return]

    def play(self) -> Series | Failure:
        """Runs the loaded problem's series."""
        return self._ask("play")  # type: ignore[no-any-return]

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def _ask(self, *request: object) -> Any:
        self.process = self.process or subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            answer = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            status = self.process.wait()
            self.stop()
            return Failure(f"its process ended with status {status}")
        self.process.send_signal(signal.SIGSTOP)
        return answer


def peak_mib() -> float:
    if sys.platform == "linux":
        # getrusage would count the peak of the process that started this one.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


class Server:
    """The other end of a `Worker`."""

    def __init__(self, runtime: str, threads: int) -> None:
        self.installed, self.prepare = runtimes.start(runtime, threads)
        self.call: runtimes.Call | None = None
        self.problem: Problem | None = None

    def version(self) -> str:
        return self.installed

    def load(self, problem: Problem) -> FirstRun:
        self.call, self.problem = None, problem
        peak, start = peak_mib(), time.perf_counter()
        self.call = self.prepare(problem)
        result = self.call.run()
        seconds, peak = time.perf_counter() - start, peak_mib() - peak
        return FirstRun([np.array(output) for output in self.call.arrays(result)], seconds, peak)

    def time(self, seconds: float) -> float:
        assert self.call
        run, clock = self.call.run, time.perf_counter
        run()  # The pause left the caches cold and the threads asleep.
        times: list[float] = []
        deadline = clock() + seconds
        while (start := clock()) < deadline or not times:
            run()
            times.append(clock() - start)
        return statistics.median(times)

    def play(self) -> Series:
        assert self.problem and self.call and self.call.infer
        self.call.run()  # As in `time`.
        start = time.perf_counter()
        for feeds in self.problem.series:
            outputs = self.call.infer(feeds)
        if self.problem.continuation:
            start = time.perf_counter()
        for token in self.problem.continuation:
            feeds = next_step(feeds, token, outputs[1:])
            outputs = self.call.infer(feeds)
        return Series(time.perf_counter() - start, peak_mib())


def next_step(feeds: Feeds, token: int, cache: list[Array]) -> Feeds:
    """A decoder's inputs for one more token. `feeds` must name the cache in the order of the outputs."""
    names = [name for name in feeds if name.startswith("past")]
    mask = np.ones((1, feeds["attention_mask"].shape[1] + 1), np.int64)
    return {"input_ids": np.array([[token]], np.int64), "attention_mask": mask} | dict(zip(names, cache, strict=True))


def serve(runtime: str, threads: int) -> None:
    # What a runtime prints must not land among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    server = None
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, *arguments = pickle.load(sys.stdin.buffer)
        try:
            server = server or Server(runtime, threads)
            answer = getattr(server, method)(*arguments)
        except Exception as error:  # noqa: BLE001  (whatever a runtime raises is its answer)
            answer = Failure(" ".join(str(error).split()))
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
