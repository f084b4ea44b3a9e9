"""What a new input shape costs: MiniLM on lengths that it has not seen, and on the same lengths again."""

import argparse
import time
from pathlib import Path

import numpy as np

import tensorproof
from bench.problem import Array

LENGTHS = range(9, 171, 7)
WARM_UP_LENGTH = 32


def sentence(length: int) -> dict[str, Array]:
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def each_twice(model: Path, threads: int) -> list[list[float]]:
    """The seconds that each sentence takes in a new session, the first time and right after that."""
    session = tensorproof.Session(model, threads=threads)
    session.run(None, sentence(WARM_UP_LENGTH))
    sentences = [sentence(length) for length in LENGTHS]

    def seconds(feeds: dict[str, Array]) -> float:
        start = time.perf_counter()
        session.run(None, feeds)
        return time.perf_counter() - start

    return [[seconds(feeds), seconds(feeds)] for feeds in sentences]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.lengths", description=__doc__)
    parser.add_argument("model", type=Path, help="minilm.onnx, from export_models.py")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=41, help="new sessions")
    args = parser.parse_args()
    times = np.array([each_twice(args.model, args.threads) for _ in range(args.rounds)]) * 1e3
    # A shared machine's speed drifts, so each run is set against its neighbour before the median is taken.
    extra, again = (np.median(it, axis=0).sum() for it in (times[..., 0] - times[..., 1], times[..., 1]))
    ratio = 1 + extra / again
    print(f"{len(LENGTHS)} lengths take {again:.1f} ms, and {extra:.1f} ms more when new: ratio {ratio:.3f}")


if __name__ == "__main__":
    main()
