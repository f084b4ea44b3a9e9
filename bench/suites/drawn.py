"""Workloads drawn at random, so that tuning for the fixed ones cannot pass for speed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from bench.workload import F16, F32, Draw, Net, Workload, Yardstick, graph_workload

TARGET = 0.95


def size(rng: Random, low: int, high: int) -> int:
    """Log-uniform, and a multiple of 16 a third of the time."""
    drawn = round(math.exp(rng.uniform(math.log(low), math.log(high))))
    return drawn // 16 * 16 if drawn >= 16 and rng.random() < 1 / 3 else drawn


def shape(rng: Random, rank: int) -> list[int]:
    """Dimensions that hold from about a thousand to four million elements."""
    while True:
        dims = [size(rng, 2, 2048) for _ in range(rank)]
        if 1 << 10 <= math.prod(dims) <= 1 << 22:
            return dims


def show(dims: Sequence[int]) -> str:
    return "x".join(map(str, dims))


def label(*parts: object) -> str:
    return "-".join(str(part) for part in parts if part)


def matmul(rng: Random) -> tuple[str, Draw]:
    m, k, n = size(rng, 1, 1000), size(rng, 16, 2000), size(rng, 16, 2000)
    dtype, fed, transposed = rng.choice([F32, F32, F16]), rng.random() < 0.4, rng.random() < 0.3
    activation = rng.choice([None, "Relu", "Gelu", "Tanh"])

    def draw(net: Net) -> str:
        weights = (net.normal((n, k) if transposed else (k, n)) / math.sqrt(k)).astype(dtype)
        w = net.feed(weights) if fed else net.constant(weights)
        y = net.op("Gemm", net.input(m, k, dtype=dtype), w, net.weight(n, dtype=dtype), transB=int(transposed))
        return net.op(activation, y) if activation else y

    return label("gemm", show([m, k, n]), dtype, fed and "fed", transposed and "transposed", activation), draw


def batched_matmul(rng: Random) -> tuple[str, Draw]:
    batch, m, k, n = size(rng, 2, 48), size(rng, 4, 250), size(rng, 8, 200), size(rng, 8, 250)
    shared, transposed = rng.random() < 0.3, rng.random() < 0.5

    def draw(net: Net) -> str:
        a, b = net.input(batch, m, k), net.input(1 if shared else batch, *((n, k) if transposed else (k, n)))
        return net.op("MatMul", a, net.op("Transpose", b, perm=[0, 2, 1]) if transposed else b)

    return label("matmul", show([batch, m, k, n]), shared and "shared", transposed and "transposed"), draw


def conv(rng: Random) -> tuple[str, Draw]:
    rank, batch = rng.choice([1, 2, 2, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2, 3, 5])
    field = [size(rng, *{1: (100, 4000), 2: (9, 100), 3: (9, 20)}[rank]) for _ in range(rank)]
    kernel = rng.choice([1, 3, 3, 3, 5, 7] if rank < 3 else [1, 3])
    stride, dilation = rng.choice([1, 1, 2]), rng.choice([1, 1, 1, 1, 2])
    group = rng.choice([1, 1, 1, 2, 4, size(rng, 16, 300)])
    inputs, outputs = (1, 1) if group > 4 else (size(rng, 3, 200 // group), size(rng, 8, 200 // group))
    fed, relu = rng.random() < 0.2, rng.random() < 0.5
    x, w = [batch, inputs * group, *field], [outputs * group, inputs, *[kernel] * rank]

    def draw(net: Net) -> str:
        operands = [net.input(*x), (net.input if fed else net.weight)(*w), net.weight(w[0])]
        pads = [dilation * (kernel // 2)] * 2 * rank
        y = net.op("Conv", *operands, strides=[stride] * rank, dilations=[dilation] * rank, pads=pads, group=group)
        return net.op("Relu", y) if relu else y

    return label("conv", show(x), f"w{show(w)}", f"s{stride}d{dilation}", fed and "fed", relu and "Relu"), draw


def chain(rng: Random) -> tuple[str, Draw]:
    dims, dtype = shape(rng, rng.randint(1, 4)), rng.choice([F32, F32, F16])
    binary, unary = ["Add", "Mul", "Sub", "Max"], ["Relu", "Sigmoid", "Tanh", "Abs", "Erf", "Neg"]
    ops = [rng.choice(binary), *rng.choices(binary + unary, k=rng.randint(0, 5))]
    others = [[dim if rng.random() < 0.6 else 1 for dim in dims] for _ in ops]

    def draw(net: Net) -> str:
        y = net.input(*dims, dtype=dtype)
        for op, other in zip(ops, others, strict=True):
            y = net.op(op, y, net.input(*other, dtype=dtype)) if op in binary else net.op(op, y)
        return y

    return label("chain", show(dims), dtype, *ops), draw


def transpose(rng: Random) -> tuple[str, Draw]:
    dims = shape(rng, rng.randint(2, 5))
    perm = list(range(len(dims)))
    while perm == sorted(perm):
        rng.shuffle(perm)
    name = label("transpose", show(dims), "".join(map(str, perm)))
    return name, lambda net: net.op("Transpose", net.input(*dims), perm=perm)


def reduction(rng: Random) -> tuple[str, Draw]:
    dims = shape(rng, rng.randint(2, 4))
    axes = sorted(rng.sample(range(len(dims)), rng.randint(1, len(dims) - 1)))
    op = rng.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"])
    name = label(op.lower(), show(dims), "axes" + "".join(map(str, axes)))
    return name, lambda net: net.op(op, net.input(*dims), net.constant(axes))


def normalisation(rng: Random) -> tuple[str, Draw]:
    dims = shape(rng, rng.randint(2, 4))
    if rng.random() < 0.5:
        axis = rng.choice([-1, rng.randrange(len(dims))])
        return label("softmax", show(dims), f"axis{axis}"), lambda net: net.op("Softmax", net.input(*dims), axis=axis)
    return (
        label("layernorm", show(dims)),
        lambda net: net.op("LayerNormalization", net.input(*dims), net.weight(dims[-1]), net.weight(dims[-1])),
    )


def pool(rng: Random) -> tuple[str, Draw]:
    x = [rng.randint(1, 4), size(rng, 3, 256), size(rng, 7, 100), size(rng, 7, 100)]
    op, kernel, stride = rng.choice(["MaxPool", "AveragePool"]), rng.choice([2, 3, 3, 5]), rng.choice([1, 2, 2])
    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [(kernel - 1) // 2] * 4}
    return label(op.lower(), show(x), f"k{kernel}s{stride}"), lambda net: net.op(op, net.input(*x), **window)


KINDS: list[Callable[[Random], tuple[str, Draw]]] = [
    *[conv, matmul, chain, reduction, conv, batched_matmul, transpose, normalisation],
    *[conv, matmul, chain, reduction, conv, pool, matmul],
]


def workloads(seed: int, count: int) -> list[Workload]:
    rng = Random(seed)

    def workload(kind: Callable[[Random], tuple[str, Draw]]) -> Workload:
        yardstick = Yardstick.FLOAT64 if kind is reduction else Yardstick.PEER
        return replace(graph_workload(*kind(rng), TARGET), yardstick=yardstick)

    return [workload(KINDS[index % len(KINDS)]) for index in range(count)]
