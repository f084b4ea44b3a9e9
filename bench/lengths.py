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


def two_passes(model: Path, threads: int) -> list[list[float]]:
    """The seconds that each sentence takes in a new session, the first time and the second."""
    session = tensorproof.Session(model, threads=threads)
    session.run(None, sentence(WARM_UP_LENGTH))
    sentences = [sentence(length) for length in LENGTHS]

    def seconds(feeds: dict[str, Array]) -> float:
        start = time.perf_counter()
        session.run(None, feeds)
        return time.perf_counter() - start

    return [[seconds(feeds) for feeds in sentences] for _ in range(2)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.lengths", description=__doc__)
    parser.add_argument("model", type=Path, help="minilm.onnx, from export_models.py")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=41, help="new sessions")
    args = parser.parse_args()
    totals = np.sum([two_passes(args.model, args.threads) for _ in range(args.rounds)], axis=2) * 1e3
    # A shared machine's speed drifts, so each pass is set against the one right after it.
    low, ratio, high = np.percentile(totals[:, 0] / totals[:, 1], [25, 50, 75])
    new, again = np.median(totals, axis=0)
    print(f"{len(LENGTHS)} new lengths {new:.1f} ms, the same again {again:.1f} ms")
    print(f"median ratio {ratio:.3f}, quartiles {low:.3f} and {high:.3f}")


if __name__ == "__main__":
    main()
