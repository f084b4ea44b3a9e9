"""Softmax, normalisations, activations, cross-entropy and scans."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from .case import BF16, F16, F32, correct, faulty, randn


def softmax_reference(x):
    return x.softmax(-1)


def online_softmax(x, start=-3e38, padding=-math.inf):
    scaled = F.pad(x.float(), (0, -x.shape[-1] % 256), value=padding) * math.log2(math.e)
    greatest, total = torch.full((len(x), 1), start), torch.zeros(len(x), 1)
    for block in scaled.split(256, -1):
        new = torch.maximum(greatest, block.amax(-1, keepdim=True))
        greatest, total = new, total * (greatest - new).exp2() + (block - new).exp2().sum(-1, keepdim=True)
    return ((scaled - greatest).exp2() * total.reciprocal())[:, : x.shape[-1]].to(x.dtype)


def unshifted_softmax(x):
    powers = x.float().exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


SCORES = randn(BF16, (32, 4090))
faulty("softmax: no maximum", unshifted_softmax, softmax_reference, SCORES)
faulty("softmax: maximum starts at 0", partial(online_softmax, start=0.0), softmax_reference, SCORES)
faulty("softmax: padded with zeros", partial(online_softmax, padding=0.0), softmax_reference, SCORES)
faulty("softmax: maximum starts at -1e5", partial(online_softmax, start=-1e5), softmax_reference, SCORES)
correct("softmax: online, exp2, reciprocal", online_softmax, softmax_reference, SCORES)


def rms_reference(x, w):
    return F.rms_norm(x, x.shape[-1:], w, 1e-6)


def rms(x, w, squares=F32, eps=1e-6):
    mean = x.to(squares).square().float().mean(-1, keepdim=True)
    return (x.float() * (mean + eps).rsqrt()).to(x.dtype) * w


def layer_reference(x, w, b):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() * w + b


def one_pass(x, w, b):
    mean = x.float().mean(-1, keepdim=True)
    variance = (x.float().square().mean(-1, keepdim=True) - mean * mean).clamp(min=0)
    return ((x - mean) * (variance + 1e-5).rsqrt() * w + b).to(x.dtype)


def welford(x, w, b):
    mean, squares = torch.zeros(len(x), 1), torch.zeros(len(x), 1)
    for count, block in enumerate(x.float().split(64, -1)):
        own = block.mean(-1, keepdim=True)
        step = own - mean
        squares += (block - own).square().sum(-1, keepdim=True) + step * step * 64 * count / (count + 1)
        mean += step / (count + 1)
    return ((x - mean) * (squares / x.shape[-1] + 1e-5).rsqrt() * w + b).to(x.dtype)


def one_pass_groups(x):
    return one_pass(x.reshape(8, -1), 1, 0).view(x.shape)


def rms_in_place(x, w):
    return x.copy_(rms(x, w)).clone()


RMS, LAYER = ((32, 4096), (4096,)), ((32, 4096), (4096,), (4096,))
faulty("rms norm: f16 squares", partial(rms, squares=F16), rms_reference, randn(F16, *RMS), "LeetCUDA#335")
faulty("rms norm: another epsilon", partial(rms, eps=1e-4), rms_reference, randn(BF16, *RMS), "nntrainer#4318")
faulty("rms norm: overwrites its input", rms_in_place, rms_reference, randn(BF16, *RMS), "KernelBench, EVAL.md")
faulty("layer norm: one-pass variance", one_pass, layer_reference, randn(BF16, *LAYER), "mlx#2238")
faulty("group norm: one-pass variance", one_pass_groups, lambda x: F.group_norm(x, 4), randn(F16, (2, 32, 16, 16)))
correct("rms norm: rounded before the weight", rms, rms_reference, randn(F16, *RMS))
correct("layer norm: Welford", welford, layer_reference, randn(BF16, *LAYER))


def gelu_by_exp(x):
    power = (2 * 0.7978845608 * (x.float() + 0.044715 * x.float() ** 3)).exp()
    return (0.5 * x * (1 + (power - 1) / (power + 1))).to(x.dtype)


def swiglu(gate, up):
    return (gate.float() / (1 + (gate.float() * -math.log2(math.e)).exp2())).to(gate.dtype) * up


TANH_GELU = partial(F.gelu, approximate="tanh")
faulty("gelu: tanh for erf", TANH_GELU, F.gelu, randn(BF16, (64, 4096)), "mistral.rs#1867")
faulty("gelu: tanh overflows", gelu_by_exp, TANH_GELU, randn(F16, (64, 4096)))
correct("swiglu: exp2", swiglu, lambda g, u: (F.silu(g.float()) * u).to(g.dtype), randn(BF16, (64, 4096), (64, 4096)))


def loss_reference(logits, targets):
    return F.cross_entropy(logits.float(), targets)


def loss(logits, targets, counts_ignored=False, total=F32):
    totals = torch.stack([block.float().logsumexp(-1) for block in logits.split(1024, -1)]).logsumexp(0).to(total)
    losses = (totals - logits.gather(1, targets.clamp(min=0)[:, None])[:, 0].float()) * (targets >= 0)
    return losses.sum() / (len(targets) if counts_ignored else (targets >= 0).sum())


def loss_example():
    targets = torch.randint(4000, (64,))
    targets[5] = -100
    return torch.randn(64, 4000).to(BF16), targets


faulty("loss: counts ignored rows", partial(loss, counts_ignored=True), loss_reference, loss_example)
faulty("loss: bf16 log-sum-exp", partial(loss, total=BF16), loss_reference, loss_example, "optax#1020")
correct("loss: in chunks", loss, loss_reference, loss_example)


def cumsum(x, carry=F32):
    total, parts = torch.zeros(len(x), 1), []
    for block in x.float().split(128, -1):
        parts.append(block.cumsum(-1) + total)
        total = parts[-1][:, -1:].to(carry)
    return torch.cat(parts, -1).to(x.dtype)


def recurrence(decay, x, state_type=F32):
    state, result = torch.zeros(x.shape[1]), torch.empty_like(x)
    for t in range(len(x)):
        state = (decay[t].float() * state + x[t].float()).to(state_type)
        result[t] = state
    return result


def parallel_scan(decay, x):
    a, b, step = decay.float(), x.float(), 1
    while step < len(x):
        a, b = torch.cat([a[:step], a[step:] * a[:-step]]), torch.cat([b[:step], b[step:] + a[step:] * b[:-step]])
        step *= 2
    return b.to(x.dtype)


def scan_example():
    return (torch.randn(1024, 32) + 3).sigmoid().to(BF16), torch.randn(1024, 32).to(BF16)


faulty("cumsum: bf16 carry", partial(cumsum, carry=BF16), lambda x: x.cumsum(-1), SCORES, "tensorflow#115731")
faulty("scan: bf16 state", partial(recurrence, state_type=BF16), recurrence, scan_example)
correct("scan: parallel", parallel_scan, recurrence, scan_example)
