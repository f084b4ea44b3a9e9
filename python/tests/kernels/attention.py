"""Attention and rotary embedding."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from .case import BF16, F16, F32, correct, faulty, randn


def naive(q, k, v):
    return (q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])).softmax(-1) @ v


def window(q, k, width=512):
    distance = torch.arange(k.shape[-2] - q.shape[-2], k.shape[-2])[:, None] - torch.arange(k.shape[-2])
    return (distance >= 0) & (distance < width)


def windowed(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, window(q, k))


def masked(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask)


def flash(q, k, v, mask=None, accumulator=F32, pads=False, guards=True, scales_queries=False):
    if pads:
        k, v = (F.pad(it, (0, 0, 0, -it.shape[-2] % 128)) for it in (k, v))
    scale = math.log2(math.e) / math.sqrt(q.shape[-1])
    queries, scale = ((q * scale).float(), 1) if scales_queries else (q.float(), scale)
    greatest = torch.full((*q.shape[:-1], 1), -math.inf)
    total, result = torch.zeros_like(greatest), torch.zeros(q.shape)
    for at in range(0, k.shape[-2], 128):
        scores = queries @ k[..., at : at + 128, :].float().mT
        if mask is not None:
            scores = scores.masked_fill(~mask[..., at : at + 128], -math.inf)
        new = torch.maximum(greatest, scores.amax(-1, keepdim=True))
        shift = (new.nan_to_num(neginf=0.0) if guards else new) * scale
        shares, decay = (scores * scale - shift).exp2(), (greatest * scale - shift).exp2()
        greatest, total = new, total * decay + shares.sum(-1, keepdim=True)
        result = (result * decay + shares.to(v.dtype).float() @ v[..., at : at + 128, :].float()).to(accumulator)
    return (result * total.masked_fill(total == 0, 1).reciprocal()).to(q.dtype)


def example(dtype, keys=4096):
    return randn(dtype, (1, 2, 64, 64), (1, 2, keys, 64), (1, 2, keys, 64))


def masked_example():
    return *example(F16, 1024)(), torch.rand(64, 1024) < 0.8


faulty("attention: bf16 accumulator", partial(flash, accumulator=BF16), naive, example(BF16))
faulty("attention: padded keys count", partial(flash, pads=True), naive, example(BF16, 4090))
faulty(
    "attention: window one too wide",
    lambda q, k, v: flash(q, k, v, window(q, k, 513)),
    windowed,
    example(BF16, 2048),
    "flash-attention#1133",
)
faulty("attention: NaN after masked keys", partial(flash, guards=False), masked, masked_example, "ik_llama.cpp#2344")
correct("attention: flash", flash, naive, example(BF16))
correct("attention: scaled queries", partial(flash, scales_queries=True), masked, masked_example)


def rotary(x, angles=F32):
    half = x.shape[-1] // 2
    rates = 1 / 10000 ** (torch.arange(half).float() / half)
    turns = (torch.arange(x.shape[-2]).to(angles)[:, None] * rates.to(angles)).float().repeat(1, 2)
    return (x * turns.cos() + torch.cat([-x[..., half:], x[..., :half]], -1) * turns.sin()).to(x.dtype)


def complex_rotary(x):
    half = x.shape[-1] // 2
    turns = torch.arange(x.shape[-2]).double()[:, None] * (-math.log(10000) / half * torch.arange(half).double()).exp()
    turned = torch.complex(*x.float().chunk(2, -1)) * torch.polar(torch.ones_like(turns), turns).cfloat()
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


faulty("rotary: f16 angles", partial(rotary, angles=F16), rotary, randn(F16, (2, 2048, 64)), "gpt-neox#1003")
correct("rotary: complex", complex_rotary, rotary, randn(BF16, (2, 2048, 64)))
