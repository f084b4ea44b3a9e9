"""The fixed workloads behind the headline figure, each with its target."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from bench.suites import models
from bench.workload import BF16, E4M3FN, F16, F32, F143, F152, Draw, Net, Workload, graph_workload


def tiny_matmul(net: Net) -> str:
    column, row = (net.constant(net.integers(9, *shape, dtype=np.int32)) for shape in [(5, 1), (1, 3)])
    return net.op("MatMul", net.input(7, 5), net.cast(net.op("Add", column, row), F32))


def product(net: Net, op: str, x: Sequence[int], w: Sequence[int], dtype: DTypeLike, **attributes: object) -> str:
    """A product with constant weights. Types that ONNX's peers cannot multiply are cast to f32 first."""
    operands = [net.input(*x, dtype=dtype), net.weight(*w, dtype=dtype)]
    if dtype not in (F32, F16):
        operands = [net.cast(operand, F32) for operand in operands]
    return net.op(op, *operands, **attributes)


def three_convolutions(net: Net) -> list[str]:
    return [
        product(net, "Conv", (4, 10, 8, 8), (10, 1, 4, 4), F16, group=10),
        product(net, "Conv", (4, 11, 5, 5), (5, 11, 1, 1), F32),
        net.cast(product(net, "Conv", (4, 10, 8, 8), (10, 1, 4, 4), F143, group=10), F16),
    ]


def select_map(count: int, dtype: DTypeLike) -> Draw:
    def draw(net: Net) -> str:
        # Sixteenths keep 4a + 10 exact in f16, so that every runtime takes the same floor.
        a, b = (net.feed((np.round(net.normal([count]) * 16) / 16).astype(dtype)) for _ in range(2))
        four, ten, half = (net.constant(value, dtype) for value in (4, 10, 0.5))
        above = net.op("Floor", net.op("Add", net.op("Mul", four, a), ten))
        below = net.op("Max", net.op("Sub", net.op("Abs", b), a), half)
        return net.op("Where", net.op("Greater", a, b), above, below)

    return draw


def smooth_map(net: Net) -> str:
    x = net.op("Add", net.input(1024, 1024), net.input(1024))
    softplus = net.op("Log", net.op("Add", net.op("Exp", x), net.constant(1, F32)))
    return net.op("Mul", x, net.op("Tanh", softplus))


def one_hot(net: Net) -> str:
    return net.op("OneHot", net.feed(net.integers(1000, 4096)), net.constant(1000), net.constant([0, 1], F32))


def cast(source: DTypeLike, target: DTypeLike) -> Draw:
    return lambda net: net.cast(net.input(1 << 20, dtype=source), target)


def matmul(m: int, k: int, n: int, dtype: DTypeLike) -> Draw:
    return lambda net: product(net, "MatMul", (m, k), (k, n), dtype)


def conv(batch: int, side: int, weights: Sequence[int], dtype: DTypeLike, group: int = 1) -> Draw:
    x, pads = (batch, weights[1] * group, side, side), [weights[2] // 2] * 4
    return lambda net: product(net, "Conv", x, weights, dtype, pads=pads, group=group)


GRAPHS: list[tuple[str, Draw, float]] = [
    ("tiny-matmul", tiny_matmul, 3),
    ("three-convolutions", three_convolutions, 3),
    ("select-map-100", select_map(100, F32), 3),
    ("select-map-1m-f32", select_map(1 << 20, F32), 1.1),
    ("select-map-1m-f16", select_map(1 << 20, F16), 1.2),
    ("smooth-map", smooth_map, 1.1),
    ("one-hot", one_hot, 1.1),
    ("cast-f32-to-f143", cast(F32, F143), 2.5),
    ("cast-f32-to-e4m3fn", cast(F32, E4M3FN), 2.5),
    ("cast-f152-to-f32", cast(F152, F32), 6),
    ("matmul-1024-f32", matmul(1024, 1024, 1024, F32), 1.0),
    ("matmul-128x384x1536-f32", matmul(128, 384, 1536, F32), 1.0),
    ("matmul-1024-f16", matmul(1024, 1024, 1024, F16), 1.05),
    ("matmul-1024-bf16", matmul(1024, 1024, 1024, BF16), 1.05),
    ("matmul-1024-f143", matmul(1024, 1024, 1024, F143), 2.2),
    ("matmul-1x4096x4096-f16", matmul(1, 4096, 4096, F16), 2.5),
    ("matmul-1x4096x4096-e4m3fn", matmul(1, 4096, 4096, E4M3FN), 2),
    ("conv3x3-64c-56-f32", conv(1, 56, (64, 64, 3, 3), F32), 2),
    ("conv3x3-256c-14-f32", conv(1, 14, (256, 256, 3, 3), F32), 1.8),
    ("conv3x3-b4-128c-28-f16", conv(4, 28, (128, 128, 3, 3), F16), 2),
    ("conv3x3-b4-128c-28-f143", conv(4, 28, (128, 128, 3, 3), F143), 2.2),
    ("conv1x1-256to64-56", conv(1, 56, (64, 256, 1, 1), F32), 1.1),
    ("conv3x3-depthwise-144c-56", conv(1, 56, (144, 1, 3, 3), F32, group=144), 1.1),
]


def workloads(folder: Path | None) -> list[Workload]:
    return [graph_workload(*row) for row in GRAPHS] + models.headline_workloads(folder)
