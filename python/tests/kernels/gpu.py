"""NVIDIA's libraries through PyTorch, and Triton kernels. This needs a GPU with float8."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import attention, products, pytorch, rows
from .case import BF16, F8, F16, F32, Case, randn


def on_gpu(example):
    return lambda: tuple(tensor.cuda() for tensor in example())


def in_f64(a, b):
    """So that no result passes merely for having the bits of the reference."""
    return (a.double() @ b.double()).to(a.dtype)


def tf32(a, b):
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        return a @ b
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def scaled_mm(a, b, a_scale, b_scale, fast=False):
    return torch._scaled_mm(a, b, a_scale, b_scale, out_dtype=BF16, use_fast_accum=fast)


def fp8_example(rowwise):
    a, b = ((torch.randn(256, 4096) * 100).clamp(-448, 448).to(F8) for _ in range(2))
    shapes = [(256, 1), (1, 256)] if rowwise else [(), ()]
    return a, b.T, *(torch.rand(shape) / 100 + 0.001 for shape in shapes)


def fused(backend, q, k, v, is_causal=False):
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)


@triton.jit
def _softmax(x, y, width, PADDING: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    row = tl.load(x + at, columns < width, PADDING).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, powers / tl.sum(powers, 0), columns < width)


def triton_softmax(x, padding):
    y = torch.empty_like(x)
    _softmax[(len(x),)](x, y, x.shape[1], padding, triton.next_power_of_2(x.shape[1]))
    return y


@triton.jit
def _matmul(a, b, c, depth, width, SUMS: tl.constexpr):
    i, j, k = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64), tl.arange(0, 64)
    total = tl.zeros((64, 64), SUMS)
    for start in range(0, depth, 64):
        left, right = tl.load(a + i[:, None] * depth + start + k), tl.load(b + (start + k[:, None]) * width + j)
        total = (total + tl.dot(left, right)).to(SUMS)
    tl.store(c + i[:, None] * width + j, total)


def triton_matmul(a, b, sums=tl.float32):
    c = a.new_empty(len(a), b.shape[1])
    _matmul[len(a) // 64, b.shape[1] // 64](a, b, c, len(b), b.shape[1], sums)
    return c


def cases() -> Iterator[tuple[Case, dict]]:
    """Each case, with its options for `check_kernel`."""

    def case(name, kernel, reference, example, is_faulty=False, **options):
        return Case(name.replace("torch.", ""), is_faulty, kernel, reference, on_gpu(example)), options

    square, deep = ((512, 4096), (4096, 512)), ((16, 16384), (16384, 32))
    for dtype in F32, F16, BF16:
        yield case(f"cuBLAS in {dtype}", torch.matmul, in_f64, randn(dtype, *square))
        yield case(f"cuBLAS in {dtype}, deep", torch.matmul, in_f64, randn(dtype, *deep))
    yield case("cuBLAS in TF32", tf32, in_f64, randn(F32, *square), profile="h100,tf32")
    yield case("cuBLAS in TF32, undeclared", tf32, in_f64, randn(F32, *square), True)
    for rowwise in False, True:
        for fast in False, True:
            kernel, example = partial(scaled_mm, fast=fast), partial(fp8_example, rowwise)
            yield case(f"float8, {rowwise=}, {fast=}", kernel, products.fp8_reference, example)
    kernel, example = partial(scaled_mm, fast=True), partial(fp8_example, False)
    yield case("float8, held to b200", kernel, products.fp8_reference, example, True, profile="b200")
    for backend in SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION:
        name, kernel = backend.name.lower(), partial(fused, backend)
        for dtype in F16, BF16:
            example = randn(dtype, (1, 4, 256, 64), *[(1, 4, 4096, 64)] * 2)
            yield case(f"{name} in {dtype}", kernel, F.scaled_dot_product_attention, example)
        example = randn(BF16, *[(1, 2, 1000, 128)] * 3)
        yield case(f"{name}, causal", partial(kernel, is_causal=True), pytorch.causal, example)
        example = randn(BF16, *[(1, 2, 128, 64)] * 3)
        yield case(f"{name}, gradients", kernel, attention.naive, example, gradients=True)
    for name, padding, is_faulty in ("-inf", float("-inf"), False), ("0", 0.0, True):
        kernel = partial(triton_softmax, padding=padding)
        yield case(f"Triton softmax, padded with {name}", kernel, rows.softmax_reference, rows.SCORES, is_faulty)
    for own in pytorch.OWN_KERNELS:
        # That kernel is the CPU's alone.
        if "int4" not in own.name:
            yield case(f"eager {own.name}", own.kernel, own.reference, own.example)
            yield case(f"compiled {own.name}", torch.compile(own.kernel), own.reference, own.example)
    yield case("Triton matmul", triton_matmul, in_f64, randn(BF16, *square))
    yield case("Triton matmul, bf16 sums", partial(triton_matmul, sums=tl.bfloat16), in_f64, randn(BF16, *square), True)
