"""Matrix products, quantised ones, and convolutions."""

from functools import partial

import torch
import torch.nn.functional as F

from .case import BF16, F8, F16, F32, correct, faulty, randn, truncated


def matmul(a, b):
    return a @ b


def blocked(a, b, block=64, accumulator=F32, parts=F32, depth=None):
    total = torch.zeros(a.shape[0], b.shape[1], dtype=accumulator)
    for k in range(0, depth or a.shape[1], block):
        total = (total + (a[:, k : k + block].float() @ b[k : k + block].float()).to(parts).float()).to(accumulator)
    return total.to(a.dtype)


def lost_columns(a, b):
    result = blocked(a, b, 512)
    result[:, b.shape[1] // 64 * 64 :] = 0
    return result


def truncating(a, b):
    return truncated(a.float() @ b.float(), 16).to(BF16)


def ties_away(a, b):
    return truncated(((a.float() @ b.float()).view(torch.int32) + 0x8000).view(F32), 16).to(BF16)


def tf32(a, b):
    return truncated(a, 13) @ truncated(b, 13)


DEEP = (64, 4096), (4096, 128)
faulty("matmul: bf16 accumulator", partial(blocked, accumulator=BF16), matmul, randn(BF16, *DEEP), "pytorch#188998")
faulty("matmul: f16 split sums", partial(blocked, block=1024, parts=F16), matmul, randn(F16, *DEEP), "triton#2630")
faulty("matmul: ragged depth", partial(blocked, depth=4096), matmul, randn(BF16, (64, 4097), (4097, 96)), "triton#8899")
faulty("matmul: ragged columns", lost_columns, matmul, randn(F16, (32, 1024), (1024, 4104)))
faulty("matmul: truncated result", truncating, matmul, randn(BF16, *DEEP), "onnx#3876")
faulty("matmul: ties away from zero", ties_away, matmul, randn(BF16, *DEEP))
faulty("matmul: unasked TF32", tf32, matmul, randn(F32, *DEEP), "triton#6265")
correct("matmul: f32 split sums", partial(blocked, block=512), matmul, randn(BF16, *DEEP))
correct(
    "linear: bias after rounding",
    lambda x, w, b: blocked(x, w.T) + b,
    F.linear,
    randn(F16, (48, 2048), (200, 2048), (200,)),
)


def nibbles(packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2)


def int4_reference(x, packed, zeros, scales):
    weights = (nibbles(packed).float().unflatten(1, (-1, 128)) - zeros.float()[..., None]) * scales.float()[..., None]
    return (x.float() @ weights.flatten(1).T).to(x.dtype)


def int4(x, packed, zeros, scales, wraps=False, signed=False):
    codes = nibbles(packed.view(torch.int8) if signed else packed).to(x.dtype).unflatten(1, (-1, 128))
    zeros = ((zeros - 1) & 15) + 1 if wraps else zeros
    return blocked(x, ((codes - zeros.to(x.dtype)[..., None]) * scales[..., None]).flatten(1).T, 512)


def int4_example():
    packed, zeros = torch.randint(256, (96, 2048), dtype=torch.uint8), torch.randint(16, (96, 32), dtype=torch.uint8)
    return torch.randn(16, 4096).to(F16), packed, zeros, (torch.rand(96, 32) / 50 + 0.005).to(F16)


faulty("int4: zero point 0 wraps", partial(int4, wraps=True), int4_reference, int4_example, "GPTQModel#2350")
correct("int4: weights rounded to f16", int4, int4_reference, int4_example)


def int8_in_f32(a, b):
    return sum(a[:, k : k + 15].float() @ b[k : k + 15].float() for k in range(0, len(b), 15)).int()


def int8_example():
    return tuple(torch.randint(-128, 128, shape, dtype=torch.int8) for shape in DEEP)


faulty("int8: summed in f32", int8_in_f32, lambda a, b: a.int() @ b.int(), int8_example)


def fp8_reference(a, b, a_scale, b_scale):
    return ((a.float() * a_scale) @ (b.float() * b_scale)).to(BF16)


def fp8(a, b, a_scale, b_scale, lost_bits=0, scale=lambda it: it):
    total = torch.zeros(a.shape[0], b.shape[1])
    for k in range(0, a.shape[1], 32):
        total = truncated(total + a[:, k : k + 32].float() @ b[k : k + 32].float(), lost_bits)
    return (total * scale(a_scale) * scale(b_scale)).to(BF16)


def fp8_example():
    a, b = ((torch.randn(shape) * 100).clamp(-448, 448).to(F8) for shape in DEEP)
    return a, b, torch.rand(64, 1) / 100 + 0.001, torch.rand(1, 128) / 100 + 0.001


faulty("fp8: 14-bit accumulator", partial(fp8, lost_bits=10), fp8_reference, fp8_example, "DeepSeek-V3, 3.3.2")
faulty(
    "fp8: scales rounded up to powers of two",
    partial(fp8, scale=lambda it: it.log2().ceil().exp2()),
    fp8_reference,
    fp8_example,
    "transformers#47030",
)
correct("fp8: scaled afterwards", fp8, fp8_reference, fp8_example)


def causal_conv_reference(x, w):
    return F.conv1d(x, w[:, None], padding=3, groups=len(w))[..., :-3]


def causal_conv(x, w, products=F32):
    padded = F.pad(x, (3, 0)).float()
    taps = (padded[..., k : k + x.shape[-1]] * w[:, k, None].float() for k in range(4))
    return sum(tap.to(products).float() for tap in taps).to(x.dtype)


def conv_reference(x, w, b):
    return F.conv2d(x, w, b, padding=1)


def im2col(x, w, b, padding="constant"):
    columns = F.unfold(F.pad(x.float(), (1, 1, 1, 1), padding), 3)
    return (w.flatten(1).float() @ columns + b[:, None]).unflatten(2, x.shape[2:]).to(x.dtype)


SIGNAL, IMAGE = randn(BF16, (2, 64, 1024), (64, 4)), randn(F16, (2, 128, 20, 20), (32, 128, 3, 3), (32,))
faulty("conv1d: bf16 products", partial(causal_conv, products=BF16), causal_conv_reference, SIGNAL, "vllm#52887")
faulty("conv2d: clamped border", partial(im2col, padding="replicate"), conv_reference, IMAGE)
correct("conv2d: im2col", im2col, conv_reference, IMAGE)
