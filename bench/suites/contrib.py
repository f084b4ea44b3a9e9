"""onnxruntime's own ops, each at a small and a large size. A builder takes the hidden size `n`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.workload import F32, Net, Workload, graph_workload

Family = Callable[[Net, int], str | list[str]]

SIZES = {"small": 64, "large": 1024}
HEAD = 32
BLOCK = 32


def fused(net: Net, op: str, *inputs: str, **attributes: Any) -> str:
    return net.op(op, *inputs, domain="com.microsoft", **attributes)


def tokens(net: Net, n: int) -> str:
    return net.input(1, n // 4, n)


def small_weight(net: Net, *shape: int) -> str:
    return net.constant(net.normal(shape) / np.float32(np.sqrt(shape[0])))


def signed_bytes(net: Net, *shape: int) -> str:
    return net.constant(net.integers(127, *shape) - 63, np.int8)


def low_bit_product(bits: int, level: int, is_one_row: bool, net: Net, n: int) -> str:
    codes = net.constant(net.integers(256, 2 * n, n // BLOCK, BLOCK * bits // 8, dtype=np.uint8))
    operands = net.input(1, 1, n) if is_one_row else tokens(net, n), codes, net.weight(2 * n, n // BLOCK)
    return fused(net, "MatMulNBits", *operands, K=n, N=2 * n, bits=bits, block_size=BLOCK, accuracy_level=level)


def low_bit_gather(net: Net, n: int) -> str:
    codes, rows = net.constant(net.integers(256, 4 * n, n // 2, dtype=np.uint8)), net.integers(4 * n, n // 4)
    return fused(net, "GatherBlockQuantized", codes, net.feed(rows), net.weight(4 * n, n // BLOCK), block_size=BLOCK)


def group_query(decodes: bool, net: Net, n: int) -> list[str]:
    heads, total = n // HEAD, n // 4
    length = 1 if decodes else total
    query = net.input(1, length, 2 * n)
    caches = [net.input(1, heads // 2, total - length, HEAD) for _ in range(2)]
    lengths = net.feed(np.array([total - 1], np.int32)), net.constant(total, np.int32)
    angles = net.normal([total, HEAD // 2])
    inputs = query, "", "", *caches, *lengths, net.constant(np.cos(angles)), net.constant(np.sin(angles))
    sizes = {"num_heads": heads, "kv_num_heads": heads // 2}
    return net.outputs(3, "GroupQueryAttention", *inputs, domain="com.microsoft", do_rotary=1, **sizes)


def attention(net: Net, n: int) -> str:
    inputs = tokens(net, n), small_weight(net, n, 3 * n), net.weight(3 * n), net.feed(np.array([n // 5], np.int32))
    return fused(net, "Attention", *inputs, num_heads=n // HEAD)


def rotary(net: Net, n: int) -> str:
    positions, tables = net.feed(net.integers(n, 1, n // 4)), [net.weight(n, HEAD // 2) for _ in range(2)]
    return fused(net, "RotaryEmbedding", tokens(net, n), positions, *tables)


def embedding(net: Net, n: int) -> str:
    words, segments = (net.feed(net.integers(end, 1, n // 4, dtype=np.int32)) for end in [n, 2])
    tables = net.weight(n, n), net.weight(n, n), net.weight(2, n), net.weight(n), net.weight(n)
    return net.outputs(2, "EmbedLayerNormalization", words, segments, *tables, domain="com.microsoft")[0]


def convolution(net: Net, n: int) -> str:
    image, weights = net.input(1, n // 16, n // 16, n // 16), net.weight(n // 16, n // 16, 3, 3)
    return fused(net, "FusedConv", image, weights, net.weight(n // 16), activation="Relu", pads=[1] * 4)


def integer_product(net: Net, n: int) -> str:
    x, scales = net.feed(net.integers(256, n // 4, n, dtype=np.uint8)), [net.constant(0.01, F32), net.weight(n)]
    return fused(net, "MatMulIntegerToFloat", x, signed_bytes(net, n, n), *scales, net.constant(128, np.uint8))


def lstm(net: Net, n: int) -> str:
    hidden, quantizer = n // 4, [net.constant([0.001], F32), net.constant([0], np.int8)]
    weights = [signed_bytes(net, 1, hidden, 4 * hidden) for _ in range(2)]
    inputs = net.input(n // 16, 1, hidden), *weights, *[""] * 5, *quantizer * 2
    return fused(net, "DynamicQuantizeLSTM", *inputs, hidden_size=hidden)


def on_tokens(op: str, operands: int = 1, vectors: int = 0, **attributes: Any) -> Family:
    def draw(net: Net, n: int) -> str:
        inputs = *(tokens(net, n) for _ in range(operands)), *(net.weight(n) for _ in range(vectors))
        return fused(net, op, *inputs, **attributes)

    return draw


FAMILIES: dict[str, Family] = {
    **{
        f"MatMulNBits-{bits}bit-level{level}-{rows}": partial(low_bit_product, bits, level, rows == "row")
        for bits in [2, 4, 8]
        for level in [0, 4]
        for rows in ["row", "rows"]
    },
    "GatherBlockQuantized": low_bit_gather,
    "GroupQueryAttention-prompt": partial(group_query, False),
    "GroupQueryAttention-token": partial(group_query, True),
    "MultiHeadAttention": lambda net, n: on_tokens("MultiHeadAttention", 3, num_heads=n // HEAD)(net, n),
    "Attention": attention,
    "RotaryEmbedding": rotary,
    "SimplifiedLayerNormalization": lambda net, n: net.op(
        "SimplifiedLayerNormalization", tokens(net, n), net.weight(n)
    ),
    "SkipLayerNormalization": on_tokens("SkipLayerNormalization", 2, 3),
    "SkipSimplifiedLayerNormalization": on_tokens("SkipSimplifiedLayerNormalization", 2, 1),
    "EmbedLayerNormalization": embedding,
    **{op: on_tokens(op) for op in ["Gelu", "QuickGelu"]},
    **{op: on_tokens(op, 1, 1) for op in ["BiasGelu", "FastGelu"]},
    "FusedMatMul": on_tokens("FusedMatMul", 2, transB=1, alpha=0.125),
    "FusedGemm": lambda net, n: fused(
        net, "FusedGemm", net.input(n // 4, n), net.weight(n, n), net.weight(n), activation="Relu"
    ),
    "FusedConv": convolution,
    "DynamicQuantizeMatMul": lambda net, n: fused(
        net, "DynamicQuantizeMatMul", tokens(net, n), signed_bytes(net, n, n), net.weight(n)
    ),
    "MatMulIntegerToFloat": integer_product,
    "DynamicQuantizeLSTM": lstm,
    "QuantizeLinear": lambda net, n: fused(
        net, "QuantizeLinear", tokens(net, n), net.constant(2**-9, F32), net.constant(7, np.int16)
    ),
    "DequantizeLinear": lambda net, n: fused(
        net, "DequantizeLinear", net.feed(net.integers(999, n // 4, n, dtype=np.int16)), net.constant(0.5, F32)
    ),
}


def workload(name: str, family: Family, n: int) -> Workload:
    return graph_workload(name, lambda net: family(net, n), target=1.0)


def workloads() -> list[Workload]:
    return [workload(f"{name}-{size}", family, n) for name, family in FAMILIES.items() for size, n in SIZES.items()]
