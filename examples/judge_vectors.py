"""Judges a toy runtime with exported vectors, using only Python's standard library.

    tensorproof export --out vectors --cases 50 --only 'arithmetic/*'
    python examples/judge_vectors.py vectors

To test your own runtime, replace `run_model`. docs/vectors.md specifies what is read here.
"""

import itertools
import json
import math
import operator
import struct
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Python's `struct` codes for the types that the toy knows.
CODES = {"f16": ">e", "f32": ">f", "f64": ">d"}
OPS: dict[str, Callable[..., float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": abs,
}


@dataclass
class Tensor:
    dtype: str
    shape: list[int]
    values: list[float]


def decode(dtype: str, bits: str) -> float:
    if dtype not in CODES:
        raise NotImplementedError(dtype)
    return float(struct.unpack(CODES[dtype], bytes.fromhex(bits))[0])


def read_tensor(stored: dict[str, Any]) -> Tensor:
    return Tensor(stored["dtype"], stored["shape"], [decode(stored["dtype"], bits) for bits in stored["bits"]])


def place(value: float) -> tuple[float, float]:
    """Orders numbers, with -0 below +0."""
    return value, math.copysign(1, value)


def is_within(dtype: str, choice: str, value: float) -> bool:
    """Whether `value` is the one that `choice` names, or lies in its range."""
    if choice == "*":
        return True
    ends = [math.nan if end == "nan" else decode(dtype, end) for end in choice.split("..")]
    if math.isnan(value):
        return math.isnan(ends[0])
    return place(ends[0]) <= place(value) <= place(ends[-1])


def judge(expected: dict[str, Any], actual: Tensor) -> str | None:
    """What is wrong with a result, if anything."""
    if (actual.dtype, actual.shape) != (expected["dtype"], expected["shape"]):
        return f"it is {actual.dtype}{actual.shape}, not {expected['dtype']}{expected['shape']}"
    for index, (allowed, value) in enumerate(zip(expected["allowed"], actual.values, strict=True)):
        if not any(is_within(actual.dtype, choice, value) for choice in allowed.split("|")):
            return f"element {index} is {value!r}, outside {allowed}"
    return None


def rounded(dtype: str, value: float) -> float:
    try:
        return decode(dtype, struct.pack(CODES[dtype], value).hex())
    except OverflowError:
        return math.copysign(math.inf, value)


def element(tensor: Tensor, index: tuple[int, ...]) -> float:
    """The element that broadcasting puts at `index`."""
    flat = 0
    for size, position in zip(tensor.shape, index[len(index) - len(tensor.shape) :], strict=True):
        flat = flat * size + position % size
    return tensor.values[flat]


def run_model(model: dict[str, Any], inputs: list[Tensor]) -> list[Tensor]:
    """The toy runtime: a few element-wise ops on floats."""
    graph = model["graph"]
    values = {name: read_tensor(stored) for name, stored in graph["constants"].items()}
    values.update(zip((value["name"] for value in graph["inputs"]), inputs, strict=True))
    for node in graph["nodes"]:
        operands = [values[name] for name in node["inputs"] if name]
        if node["op"] not in OPS or operands[0].dtype not in CODES:
            raise NotImplementedError(node["op"])
        axes = itertools.zip_longest(*(reversed(x.shape) for x in operands), fillvalue=1)
        shape = [max(sizes) if all(sizes) else 0 for sizes in axes][::-1]
        results = (OPS[node["op"]](*(element(x, i) for x in operands)) for i in itertools.product(*map(range, shape)))
        dtype = operands[0].dtype
        values[node["outputs"][0]] = Tensor(dtype, shape, [rounded(dtype, result) for result in results])
    return [values[value["name"]] for value in graph["outputs"]]


def outcome(vector: dict[str, Any]) -> str:
    test = vector["test"].get("results")
    if not test:
        return "unsupported"
    try:
        for run in test["runs"]:
            outputs = run_model(test["model"], [read_tensor(stored) for stored in run["inputs"]])
            for expected, actual in zip(run["outputs"], outputs, strict=True):
                if fault := judge(expected, actual):
                    print(f"{vector['id']}: {fault}")
                    return "failed"
    except NotImplementedError:
        return "unsupported"
    return "passed"


def main(folder: Path) -> bool:
    files = (json.loads(path.read_bytes()) for path in sorted(folder.rglob("*.json")))
    counts = Counter(outcome(file) for file in files if file.get("format") == "tensorproof-vector")
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['unsupported']} unsupported")
    return counts["passed"] > 0 and counts["failed"] == 0


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1])) else 1)
