"""The fifteen kernels that were written after the checker, to see how it does on what it was not made for."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from .attention import flash
from .case import BF16, F8, F16, F32, correct, faulty, randn
from .rows import rms_reference


def grouped_reference(q, k, v):
    k, v = (it.float().repeat_interleave(q.shape[1] // it.shape[1], 1) for it in (k, v))
    scores = torch.einsum("bhqd,bhkd->bhqk", q.float(), k) * q.shape[-1] ** -0.5
    return torch.einsum("bhqk,bhkd->bhqd", scores.softmax(-1), v).to(q.dtype)


def decode(q, k, v, group=lambda heads, groups: heads // groups, scores=F32, parts=F32):
    """Each of eight splits of the keys gives a result of its own, and their log-sum-exps weigh these."""
    heads = torch.arange(q.shape[1]) // group(q.shape[1], k.shape[1])
    results, totals = [], []
    for keys, values in zip(k[:, heads].chunk(8, 2), v[:, heads].chunk(8, 2), strict=True):
        own = (q.float() @ keys.float().mT).to(scores).float() / math.sqrt(q.shape[-1])
        powers = (own - own.amax(-1, keepdim=True)).exp()
        results.append((powers.to(v.dtype).float() @ values.float() / powers.sum(-1, keepdim=True)).to(parts))
        totals.append(own.logsumexp(-1, keepdim=True))
    return (torch.stack(totals).softmax(0) * torch.stack(results)).sum(0).to(q.dtype)


def step(dtype):
    return randn(dtype, (1, 8, 1, 64), *[(1, 4, 2048, 64)] * 2)


faulty("decode: wrong group", partial(decode, group=lambda _, it: it), grouped_reference, step(BF16), "ONNXim#33")
faulty("decode: f16 scores", partial(decode, scores=F16), grouped_reference, step(F16), "metal-flash-attention#8")
faulty("decode: bf16 splits", partial(decode, parts=BF16), grouped_reference, step(BF16), "flashinfer#5107")
correct("decode: f32 splits", decode, grouped_reference, step(BF16))


def causal_reference(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def causal(q, k, v):
    return flash(q, k, v, torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril())


correct("attention: causal flash", causal, causal_reference, randn(F16, *[(1, 1, 1000, 64)] * 3))


def layer_reference(x, w, b):
    return F.layer_norm(x, x.shape[-1:], w, b)


def padded_layer_norm(x, w, b):
    width = x.shape[-1]
    row = F.pad(x.float(), (0, 4096 - width))
    centred = row - row.sum(-1, keepdim=True) / width
    return (centred[:, :width] * (centred.square().sum(-1, keepdim=True) / width + 1e-5).rsqrt() * w + b).to(x.dtype)


def unstrided_rms(x, w):
    as_if_dense = x.as_strided(x.shape, (x.stride(0), 1))
    return (as_if_dense * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w).to(x.dtype)


def strided_example():
    return torch.randn(16, 4096).to(F16)[:, ::2], torch.randn(2048).to(F16)


RAGGED = randn(BF16, (16, 4095), (4095,), (4095,))
faulty("layer norm: padding in the variance", padded_layer_norm, layer_reference, RAGGED, "triton#9838")
faulty("rms norm: ignores a stride", unstrided_rms, rms_reference, strided_example, "LightLLM#1467")


def softplus(x):
    return (x.float().exp() + 1).log().to(x.dtype)


faulty("softplus: overflows", softplus, F.softplus, randn(BF16, (16, 4096)), "burn#5373")


def capped_reference(logits, targets):
    return F.cross_entropy(30 * (logits.float() / 30).tanh(), targets, label_smoothing=0.1, reduction="none")


def capped_loss(logits, targets, tanh=torch.tanh):
    capped = 30 * tanh(logits.float() * (1 / 30))
    return capped.logsumexp(-1) - 0.9 * capped.gather(1, targets[:, None])[:, 0] - 0.1 * capped.mean(-1)


def fast_tanh(x):
    return ((2 * x).exp() - 1) / ((2 * x).exp() + 1)


def logits():
    return (torch.randn(16, 4096) * 3).to(BF16), torch.randint(4096, (16,))


faulty("loss: the cap overflows", partial(capped_loss, tanh=fast_tanh), capped_reference, logits, "unsloth-zoo#1277")
correct("loss: capped and smoothed", capped_loss, capped_reference, logits)


def blockwise_reference(a, b, a_scales, b_scales):
    a = a.float() * a_scales.repeat_interleave(128, 1)
    b = b.float() * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
    return (a @ b.T).to(BF16)


def blockwise(a, b, a_scales, b_scales, blocks_in_split=16):
    total = torch.zeros(len(a), len(b))
    for at, (left, right) in enumerate(zip(a.float().split(128, 1), b.float().split(128, 1), strict=True)):
        own = at % blocks_in_split
        total += left @ right.T * (a_scales[:, own, None] * b_scales[:, own].repeat_interleave(128))
    return total.to(BF16)


def blocks():
    a, b = ((torch.randn(rows, 2048) * 100).clamp(-448, 448).to(F8) for rows in (32, 256))
    return a, b, torch.rand(32, 16) / 100 + 0.001, torch.rand(2, 16) / 100 + 0.001


faulty("fp8: splits share scales", partial(blockwise, blocks_in_split=8), blockwise_reference, blocks, "cutlass#3615")
correct("fp8: scaled by blocks", blockwise, blockwise_reference, blocks)


def rotary_reference(x, positions):
    angles = positions[:, None].float() / 10000 ** (torch.arange(0, 32, 2) / 32)
    first, second, rest = x.float().split([16, 16, 32], -1)
    turned = first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()
    return torch.cat([*turned, rest], -1).to(x.dtype)


def rotary(x, positions, width=32):
    table = torch.outer(torch.arange(4096.0), (torch.arange(16) * (-2 / width * math.log2(10000))).exp2())
    cos, sin, result = table.cos()[positions], table.sin()[positions], x.clone()
    result[..., :16] = x[..., :16] * cos - x[..., 16:32] * sin
    result[..., 16:32] = x[..., 16:32] * cos + x[..., :16] * sin
    return result


def tokens():
    return torch.randn(4, 256, 64).to(BF16), torch.randint(4096, (256,))


faulty("rotary: rates of the whole head", partial(rotary, width=64), rotary_reference, tokens, "pie#602")
correct("rotary: partial, from a table", rotary, rotary_reference, tokens)


def causal_conv_reference(x, w, b):
    return F.silu(F.conv1d(x, w[:, None], b, padding=3, groups=len(w))[..., :-3])


def causal_conv(x, w, b):
    total = b[:, None].float() + sum(F.pad(x.float(), (3 - tap, tap - 3)) * w[:, tap, None] for tap in range(4))
    return (total / (1 + (total * -math.log2(math.e)).exp2())).to(x.dtype)


correct("conv1d: causal, with SiLU", causal_conv, causal_conv_reference, randn(BF16, (2, 16, 2048), (16, 4), (16,)))
