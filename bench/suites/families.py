"""Each family of ops at a small and a large size, to find any that was left slow.

A builder takes the side `n` of its square operands.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import helper

from bench.suites import standard
from bench.workload import E4M3FN, F32, Family, Net, Workload, Yardstick, graph_workload, onnx_type

SIZES = {"small": 16, "large": 1024}
TARGET = 0.5
OPSET = 24


def square(op: str, operands: int = 1, **attributes: object) -> Family:
    return lambda net, n: net.op(op, *(net.input(n, n) for _ in range(operands)), **attributes)


def with_constants(op: str, *constants: object, **attributes: object) -> Family:
    return lambda net, n: net.op(op, net.input(n, n), *map(net.constant, constants), **attributes)


def in_unit_range(op: str, operands: int = 1) -> Family:
    return lambda net, n: net.op(
        op, *(net.feed(net.rng.uniform(0.1, 0.9, (n, n)).astype(F32)) for _ in range(operands))
    )


def on_integers(op: str, dtype: type, end: int = 31, **attributes: object) -> Family:
    def draw(net: Net, n: int) -> str:
        return net.op(op, *(net.feed((net.integers(end, n, n) + 1).astype(dtype)) for _ in range(2)), **attributes)

    return draw


def mask(net: Net, *shape: int) -> str:
    return net.feed(net.normal(shape) > 0)


def channels(n: int) -> int:
    return 4 if n < 64 else 64


def image_shape(n: int) -> tuple[int, ...]:
    side = 8 if n < 64 else n // 16
    return (1, channels(n), side, side)


def on_image(op: str, per_channel: int = 0, **attributes: object) -> Family:
    def draw(net: Net, n: int) -> str:
        vectors = (net.constant(np.abs(net.normal([channels(n)])) + 0.5) for _ in range(per_channel))
        return net.op(op, net.input(*image_shape(n)), *vectors, **attributes)

    return draw


def convolution(op: str, kernel: int, **attributes: object) -> Family:
    return lambda net, n: net.op(
        op, net.input(*image_shape(n)), net.weight(channels(n), channels(n), kernel, kernel), **attributes
    )


def resize(mode: str) -> Family:
    return lambda net, n: net.op("Resize", net.input(*image_shape(n)), "", net.constant([1, 1, 2, 2], F32), mode=mode)


def grid_sample(net: Net, n: int) -> str:
    batch, _, height, width = shape = image_shape(n)
    grid = net.rng.uniform(-1, 1, (batch, height, width, 2)).astype(F32)
    return net.op("GridSample", net.input(*shape), net.feed(grid))


def blocks_to_image(net: Net, n: int) -> str:
    batch, channels, height, width = image_shape(n)
    blocks = net.input(batch, channels * 9, height * width)
    return net.op("Col2Im", blocks, net.constant([height, width]), net.constant([3, 3]), pads=[1] * 4)


def heads(net: Net, n: int) -> str:
    return net.input(1, 8, n // 4, channels(n))


def rotary_embedding(net: Net, n: int) -> str:
    cos, sin = (net.weight(n // 4, channels(n) // 2) for _ in range(2))
    return net.op("RotaryEmbedding", heads(net, n), cos, sin, net.feed(np.arange(n // 4)[None]))


def permutations(net: Net, n: int) -> str:
    return net.feed(net.rng.permuted(np.tile(np.arange(n), (n, 1)), axis=1))


def scatter_nd(net: Net, n: int) -> str:
    rows = net.feed(net.rng.permutation(n)[: n // 2, None])
    return net.op("ScatterND", net.input(n, n), rows, net.input(n // 2, n))


def branch(net: Net, n: int) -> str:
    x = net.input(n, n)
    branches = {
        name: helper.make_graph([helper.make_node(op, [x], [op])], name, [], [helper.make_empty_tensor_value_info(op)])
        for name, op in [("then_branch", "Relu"), ("else_branch", "Neg")]
    }
    return net.op("If", net.feed(np.array(True)), **branches)


def recurrent(op: str, gates: int, **attributes: object) -> Family:
    """The large one has 30,720 steps of 64 units."""

    def family(net: Net, n: int) -> str:
        steps, hidden = (30 * n, 64) if n > 64 else (n, n)
        weights = [net.constant(net.normal([1, gates * hidden, hidden]) / hidden) for _ in range(2)]
        return net.op(op, net.input(steps, 1, hidden), *weights, hidden_size=hidden, **attributes)

    return family


def scale_and_zero(net: Net, scale: float, zero: np.generic) -> list[str]:
    return [net.constant(scale, F32), net.constant(zero)]


def dequantize(scale_shape: Callable[[int], tuple[int, ...]], **attributes: object) -> Family:
    return lambda net, n: net.op(
        "DequantizeLinear", net.feed(net.integers(100, n, n, dtype=np.int8)), net.weight(*scale_shape(n)), **attributes
    )


def integer_product(op: str) -> Family:
    def draw(net: Net, n: int) -> str:
        is_conv = "Conv" in op
        x, w = (image_shape(n), (channels(n), channels(n), 3, 3)) if is_conv else ((n // 4, n), (n, n))
        # Operands stay under 128, because x86 kernels without VNNI saturate on larger pairs.
        a, b = net.feed(net.integers(128, *x, dtype=np.uint8)), net.constant(net.integers(127, *w) - 63, np.int8)
        if not op.startswith("QLinear"):
            return net.op(op, a, b, net.constant(64, np.uint8))
        a_scale, b_scale = scale_and_zero(net, 2**-6, np.uint8(64)), scale_and_zero(net, 2**-6, np.int8(0))
        return net.op(op, a, *a_scale, b, *b_scale, *scale_and_zero(net, 0.25, np.uint8(128)))

    return draw


CAST_TARGETS = ["float16", "bfloat16", "float8_e4m3fn", "int32", "int64", "float64", "bool"]
ACTIVATIONS = ["Relu", "LeakyRelu", "Elu", "Selu", "Sigmoid", "HardSwish", "Gelu", "Mish", "Softplus", "Softsign"]
REDUCTIONS = ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceProd", "ReduceL2", "ReduceLogSumExp"]

FAMILIES: dict[str, Family] = {
    **{f"map/{op}": square(op) for op in ["Neg", "Round", "Exp", "Erf", "Tanh", "Sin", "Tan", "Atan", "Sinh", "Asinh"]},
    **{f"map/{op}": in_unit_range(op) for op in ["Log", "Sqrt", "Asin", "Atanh"]},
    **{f"map/{op}": square(op, 2) for op in ["Add", "Max", "Less", "Equal", "PRelu"]},
    **{f"map/{op}": in_unit_range(op, 2) for op in ["Div", "Pow"]},
    "map/Mod": square("Mod", 2, fmod=1),
    "map/Add-i64": on_integers("Add", np.int64),
    "map/Div-i32": on_integers("Div", np.int32),
    "map/BitwiseAnd": on_integers("BitwiseAnd", np.int32),
    "map/BitShift": on_integers("BitShift", np.uint32, direction="LEFT"),
    "map/And": lambda net, n: net.op("And", mask(net, n, n), mask(net, n, n)),
    "map/Where": lambda net, n: net.op("Where", mask(net, n, n), net.input(n, n), net.input(n, n)),
    "map/Clip": with_constants("Clip", np.float32(-1), np.float32(1)),
    **{f"activation/{op}": square(op) for op in ACTIVATIONS},
    **{f"cast/{to}": square("Cast", to=onnx_type(to)) for to in CAST_TARGETS},
    **{f"reduce/{op}": with_constants(op, [1]) for op in REDUCTIONS},
    "reduce/ReduceSum-columns": with_constants("ReduceSum", [0]),
    "reduce/ReduceSum-all": square("ReduceSum"),
    "reduce/ArgMax": square("ArgMax", axis=1),
    "reduce/ArgMin-columns": square("ArgMin", axis=0),
    "scan/CumSum": with_constants("CumSum", 1),
    "scan/CumSum-columns": with_constants("CumSum", 0),
    "scan/TopK": lambda net, n: net.outputs(2, "TopK", net.input(n, n), net.constant([10])),
    **{f"softmax/{op}": square(op) for op in ["Softmax", "LogSoftmax", "Hardmax"]},
    "softmax/Softmax-columns": square("Softmax", axis=0),
    **{
        f"loss/{op}": partial(lambda op, net, n: net.op(op, net.input(n, n), net.feed(net.integers(n, n))), op)
        for op in ["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"]
    },
    "norm/Batch": on_image("BatchNormalization", 4),
    "norm/Instance": on_image("InstanceNormalization", 2),
    "norm/Group": on_image("GroupNormalization", 2, num_groups=2),
    "norm/LRN": on_image("LRN", size=3),
    "norm/MeanVariance": on_image("MeanVarianceNormalization", axes=[0, 2, 3]),
    "norm/Lp": square("LpNormalization"),
    "norm/Layer": lambda net, n: net.op("LayerNormalization", net.input(n, n), net.weight(n), net.weight(n)),
    "norm/RMS": lambda net, n: net.op("RMSNormalization", net.input(n, n), net.weight(n)),
    "product/MatMul": square("MatMul", 2),
    "product/MatMul-f64": lambda net, n: net.op(
        "MatMul", net.input(n // 4, n, dtype="f8"), net.weight(n, n, dtype="f8")
    ),
    "product/Gemm": square("Gemm", 3, transA=1, alpha=0.5),
    "product/Einsum": lambda net, n: net.op("Einsum", heads(net, n), heads(net, n), equation="bhqd,bhkd->bhqk"),
    "product/Attention": lambda net, n: net.op("Attention", *(heads(net, n) for _ in range(3)), is_causal=1),
    "product/RotaryEmbedding": rotary_embedding,
    "conv/Conv": convolution("Conv", 3),
    "conv/ConvTranspose": convolution("ConvTranspose", 4, strides=[2, 2], pads=[1] * 4),
    **{f"pool/{op}": on_image(op, kernel_shape=[3, 3], strides=[2, 2]) for op in ["MaxPool", "AveragePool", "LpPool"]},
    "pool/GlobalAveragePool": on_image("GlobalAveragePool"),
    **{f"resize/{mode}": resize(mode) for mode in ["nearest", "linear", "cubic"]},
    "resize/GridSample": grid_sample,
    "move/Col2Im": blocks_to_image,
    "move/Transpose": square("Transpose"),
    "move/Concat": square("Concat", 3, axis=1),
    "move/Split": lambda net, n: net.outputs(4, "Split", net.input(n, n), axis=1, num_outputs=4),
    "move/Slice": with_constants("Slice", [1, 1], [-1, -1], [0, 1], [1, 2]),
    **{f"move/Pad-{mode}": with_constants("Pad", [1, 2, 3, 4], mode=mode) for mode in ["constant", "reflect", "edge"]},
    "move/Tile": with_constants("Tile", [1, 2]),
    "move/Expand": lambda net, n: net.op("Expand", net.input(n, 1), net.constant([n, n])),
    "move/Trilu": square("Trilu"),
    "move/DepthToSpace": on_image("DepthToSpace", blocksize=2),
    "index/Gather": lambda net, n: net.op("Gather", net.weight(n, n), net.feed(net.integers(n, n))),
    "index/Gather-columns": lambda net, n: net.op("Gather", net.input(n, n), net.feed(net.integers(n, n)), axis=1),
    "index/GatherElements": lambda net, n: net.op("GatherElements", net.input(n, n), permutations(net, n), axis=1),
    "index/GatherND": lambda net, n: net.op("GatherND", net.input(n, n), net.feed(net.integers(n, n * n // 16, 2))),
    "index/ScatterElements": lambda net, n: net.op(
        "ScatterElements", net.input(n, n), permutations(net, n), net.input(n, n), axis=1
    ),
    "index/ScatterND": scatter_nd,
    "index/NonZero": lambda net, n: net.op("NonZero", mask(net, n, n)),
    "index/Compress": lambda net, n: net.op("Compress", net.input(n, n), mask(net, n), axis=0),
    "index/Range": lambda net, n: net.op("Range", net.constant(0), net.feed(np.array(n * n)), net.constant(1)),
    "control/If": branch,
    **standard.FAMILIES,
    "recurrent/LSTM": recurrent("LSTM", 4),
    "recurrent/GRU": recurrent("GRU", 3, linear_before_reset=1),
    "recurrent/RNN": recurrent("RNN", 1),
    "quantize/QuantizeLinear": with_constants("QuantizeLinear", np.float32(2**-5), np.uint8(128)),
    "quantize/QuantizeLinear-float8": with_constants("QuantizeLinear", np.float32(2**-5), np.zeros((), E4M3FN)),
    "quantize/DequantizeLinear-axis": dequantize(lambda n: (n,), axis=0),
    "quantize/DequantizeLinear-blocked": dequantize(lambda n: (n, n // 16), axis=1, block_size=16),
    "quantize/DynamicQuantizeLinear": lambda net, n: net.outputs(3, "DynamicQuantizeLinear", net.input(n, n)),
    **{
        f"quantize/{op}": integer_product(op) for op in ["MatMulInteger", "QLinearMatMul", "ConvInteger", "QLinearConv"]
    },
}


def workload(name: str, family: Family, n: int) -> Workload:
    # onnxruntime lacks the later versions of the ops on regions, and its Bluestein transform is off by 1e-4.
    row = graph_workload(name, lambda net: family(net, n), TARGET, 21 if "Roi" in name else OPSET)
    return replace(row, yardstick=Yardstick.FLOAT64) if "DFT-prime" in name else row


def workloads() -> list[Workload]:
    return [workload(f"{name}-{size}", family, n) for name, family in FAMILIES.items() for size, n in SIZES.items()]
