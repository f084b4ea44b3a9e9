"""PyTorch's own kernels, each with a reference that is written out in plain steps."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F

from . import attention, products, rows
from .case import BF16, F16, F32, Case, randn


def softmax(x, axis=-1):
    powers = (x - x.amax(axis, keepdim=True)).exp()
    return powers / powers.sum(axis, keepdim=True)


def normalized(x, axes):
    centred = x.float() - x.float().mean(axes, keepdim=True)
    return centred * (centred.square().mean(axes, keepdim=True) + 1e-5).rsqrt()


def group_norm(x, w):
    return (normalized(x.unflatten(1, (4, -1)), (2, 3, 4)).flatten(1, 2) * w[:, None, None]).to(x.dtype)


def rms_norm(x, w):
    return x * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt().to(x.dtype) * w


def causal(q, k, v):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf).softmax(-1) @ v


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def losses(logits, targets):
    return -logits.log_softmax(-1).gather(1, targets[:, None])[:, 0]


def convolve(x, w):
    return (w.flatten(1) @ F.unfold(x, 3, padding=1)).unflatten(2, x.shape[2:])


def int4_kernel(x, codes, scales):
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
    return torch.ops.aten._weight_int4pack_mm_for_cpu(x, packed, 128, torch.stack([scales, scales * 0], -1))


def int4(x, codes, scales):
    return x @ ((codes - 8) * scales.T.repeat_interleave(128, 1)).T


def scaled_mm(a, b, a_scale, b_scale):
    return torch._scaled_mm(a, b, a_scale, b_scale, out_dtype=BF16)


def fp8_example():
    a, b, *_ = products.fp8_example()
    return a[:32], b.T.contiguous()[:64].T, torch.tensor(0.01), torch.tensor(0.003)


def own_kernels(dtype: torch.dtype) -> Iterator[Case]:
    def case(name, kernel, reference, example):
        return Case(f"{name} in {dtype}".replace("torch.", ""), False, kernel, reference, example)

    def loss_example():
        return torch.randn(16, 4000).to(dtype), torch.randint(4000, (16,))

    def int4_example():
        codes = torch.randint(16, (64, 1024), dtype=torch.int32)
        return torch.randn(8, 1024).to(dtype), codes, (torch.rand(8, 64) / 50 + 0.005).to(dtype)

    def upcast(function):
        return lambda *inputs: function(*(it.float() for it in inputs)).to(dtype)

    row, weighted = randn(dtype, (8, 4096)), randn(dtype, (8, 4096), (4096,))
    image, sdpa = randn(dtype, (2, 16, 16, 16), (16,)), F.scaled_dot_product_attention
    yield case("matmul", torch.matmul, upcast(torch.matmul), randn(dtype, (16, 4096), (4096, 24)))
    yield case("linear", F.linear, lambda x, w, b: x @ w.T + b, randn(dtype, (9, 1000), (33, 1000), (33,)))
    yield case("softmax", rows.softmax_reference, softmax, row)
    yield case("softmax of columns", lambda x: x.softmax(0), lambda x: softmax(x, 0), randn(dtype, (1024, 24)))
    yield case(
        "layer norm", lambda x, w: F.layer_norm(x, (4096,), w), upcast(lambda x, w: normalized(x, -1) * w), weighted
    )
    yield case("rms norm", rows.rms_reference, rms_norm, weighted)
    yield case("group norm", lambda x, w: F.group_norm(x, 4, w), group_norm, image)
    yield case("attention", sdpa, attention.naive, randn(dtype, (1, 1, 16, 64), *[(1, 1, 4096, 64)] * 2))
    yield case("causal attention", lambda *it: sdpa(*it, is_causal=True), causal, randn(dtype, *[(1, 2, 160, 32)] * 3))
    yield case("rotary", rotate, upcast(rotate), randn(dtype, (256, 64), (256, 32), (256, 32)))
    yield case("gelu", F.gelu, upcast(lambda x: x * (1 + (x / math.sqrt(2)).erf()) / 2), row)
    yield case("swiglu", lambda x, y: F.silu(x) * y, upcast(lambda x, y: x * x.sigmoid() * y), weighted)
    yield case("cross-entropy", lambda x, y: F.cross_entropy(x, y, reduction="none"), losses, loss_example)
    yield case("log-softmax", lambda x: x.log_softmax(-1), upcast(lambda x: x.log_softmax(-1)), row)
    yield case(
        "convolution", lambda x, w: F.conv2d(x, w, padding=1), convolve, randn(dtype, (1, 128, 8, 8), (8, 128, 3, 3))
    )
    yield case("cumsum", lambda x: x.cumsum(-1), lambda x: x.double().cumsum(-1).to(x.dtype), row)
    yield case("int4 product", int4_kernel, int4, int4_example)
    if dtype == BF16:
        yield case("float8 product", scaled_mm, products.fp8_reference, fp8_example)


OWN_KERNELS = [case for dtype in (BF16, F16, F32) for case in own_kernels(dtype)]
