"""Workloads, and a small builder for their ONNX graphs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the names of the narrow floats)
import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from bench.problem import Array, Problem

F32, F16, BF16 = map(np.dtype, ["float32", "float16", "bfloat16"])
E4M3FN, F143, F152 = map(np.dtype, ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz"])


class Yardstick(Enum):
    """What outputs are checked against. Peers are held only to the first of these."""

    PEER = auto()
    # Last-bit differences become whole steps of a quantiser. We may be twice as far from onnxruntime's
    # unoptimised run as its optimised one is; `diff` is the judge of such models.
    UNOPTIMISED = auto()
    # They also flip a vocoder's phases by 2π and move a duration by a frame, so no two runtimes give one waveform.
    # It must be finite, and as long as that run's.
    DURATION = auto()
    # The peers add a million terms one by one in f32, and end up 2e-4 from the sum.
    FLOAT64 = auto()


@dataclass(frozen=True)
class Workload:
    """One row of the table. It is built only when it is raced."""

    name: str
    build: Callable[[], Problem]
    # The ratio to reach: the fastest correct peer's time over ours.
    target: float | None = None
    yardstick: Yardstick = Yardstick.PEER


class Net:
    """Builds a graph on seeded data. Values are known by name."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.feeds: dict[str, Array] = {}

    def normal(self, shape: Sequence[int], dtype: DTypeLike = F32) -> Array:
        return self.rng.standard_normal(shape, dtype=np.float32).astype(dtype)

    def feed(self, array: Array) -> str:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def constant(self, values: Any, dtype: DTypeLike | None = None) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def input(self, *shape: int, dtype: DTypeLike = F32) -> str:
        return self.feed(self.normal(shape, dtype))

    def weight(self, *shape: int, dtype: DTypeLike = F32) -> str:
        return self.constant(self.normal(shape, dtype))

    def integers(self, end: int, *shape: int, dtype: DTypeLike = np.int64) -> Array:
        return self.rng.integers(0, end, shape).astype(dtype)

    def outputs(self, count: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        names = [f"v{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.outputs(1, op, *inputs, **attributes)[0]

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=onnx_type(dtype))

    def finish(self, outputs: Sequence[str], opset: int) -> Problem:
        inputs = [helper.make_tensor_value_info(name, onnx_type(x.dtype), x.shape) for name, x in self.feeds.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "workload", inputs, results, self.constants)
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
        for domain in sorted({node.domain for node in self.nodes} - {""}):
            model.opset_import.append(helper.make_opsetid(domain, 1))
        model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        del model.graph.value_info[:]
        cast_to = None
        if [node.op_type for node in self.nodes] == ["Cast"]:
            cast_to = helper.tensor_dtype_to_np_dtype(self.nodes[0].attribute[0].i).name
        return Problem(model.SerializeToString(), self.feeds, cast_to)


def onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


Draw = Callable[[Net], str | list[str]]
# Draws a workload of a given size.
Family = Callable[[Net, int], str | list[str]]


def graph_workload(name: str, draw: Draw, target: float | None = None, opset: int = 21) -> Workload:
    """The workload whose outputs `draw` adds to an empty graph."""

    def build() -> Problem:
        net = Net()
        outputs = draw(net)
        return net.finish([outputs] if isinstance(outputs, str) else outputs, opset)

    return Workload(name, build, target)
