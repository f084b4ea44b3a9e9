"""Files that people ship, at lengths that never repeat. `bench.export_shipped` makes them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bench.problem import Feeds, Problem
from bench.workload import Workload, Yardstick

SENTENCES = range(9, 171, 7)
PROMPTS = [75, 131, 210]
DECODED_PROMPT, DECODED_TOKENS = 40, 96
IMAGE_SIDES = range(160, 321, 16)
REPEATS = {"piper": [3, 5, 7], "kokoro": [2]}

TARGETS = {
    "minilm": 1.25,
    "minilm-fused": 1.25,
    "minilm-f16": 1.35,
    "minilm-q4": 1.3,
    "minilm-q4f16": 1.4,
    "minilm-int8": 1.3,
    "minilm-qdq": 2.5,
    "smollm2-prefill": 1.2,
    "smollm2-decode": 1.7,
    "smollm2-q4-prefill": 2,
    "smollm2-q4-decode": 2,
    "piper": 1.5,
    "kokoro": 1.5,
    "kokoro-int8": 1.3,
}
# Files of the same kinds, for which there are no targets to tune to.
OTHERS = [
    "smollm2-360m-q4-prefill",
    "smollm2-360m-q4-decode",
    "resnet50-qdq",
    "mobilenetv2-qdq",
    "distilbert-int8",
    "e5-fused",
    "e5-f16",
]


def with_length(feeds: Feeds, length: int) -> Feeds:
    """The same text, repeated or cut to `length` tokens, none of which is masked."""
    changed = {name: np.resize(x, (1, length)) for name, x in feeds.items() if x.ndim == 2 and x.dtype == np.int64}
    if "attention_mask" in feeds:
        changed["attention_mask"] = np.ones((1, length), np.int64)
    if "input_lengths" in feeds:
        changed["input_lengths"] = np.array([length], np.int64)
    return feeds | changed


def problem(inputs: Path, use: str) -> Problem:
    feeds = dict(np.load(inputs))
    warm = Problem(str(inputs.with_suffix(".onnx")), feeds)
    if "image" in feeds:
        return replace(warm, series=[{"image": np.resize(feeds["image"], (1, 3, it, it + 8))} for it in IMAGE_SIDES])
    tokens = next(iter(feeds.values()))
    if use == "-decode":
        continuation = np.resize(tokens, DECODED_TOKENS).tolist()
        return replace(warm, series=[with_length(feeds, DECODED_PROMPT)], continuation=continuation)
    spoken = [tokens.size * count for count in REPEATS.get(inputs.stem.split("-")[0], [])]
    lengths = PROMPTS if use == "-prefill" else spoken or SENTENCES
    return replace(warm, series=[with_length(feeds, length) for length in lengths])


def yardstick(name: str) -> Yardstick:
    if name.startswith("kokoro"):
        return Yardstick.DURATION
    return Yardstick.UNOPTIMISED if re.search("q4|qdq|int8|f16", name) else Yardstick.PEER


def uses(inputs: Path) -> Iterator[Workload]:
    is_decoder = any(name.startswith("past") for name in np.load(inputs))
    for use in ["-prefill", "-decode"] if is_decoder else [""]:
        name = inputs.stem + use
        yield Workload(name, partial(problem, inputs, use), TARGETS.get(name), yardstick(inputs.stem))


def workloads(folder: Path | None, names: Collection[str]) -> list[Workload]:
    rows = [row for inputs in sorted(folder.glob("*.npz")) for row in uses(inputs)] if folder else []
    return [row for row in rows if row.name in names]
