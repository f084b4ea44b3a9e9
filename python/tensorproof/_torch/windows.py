"""Pools, and the gradients of a convolution, in terms of simpler ops."""

import math
from typing import Any

import torch
from torch import Tensor

from tensorproof._torch.tensors import wide

aten = torch.ops.aten


def _windows(x: Tensor, rank: int, geometry: tuple[Any, ...], ceil: bool, fill: float, overhang: float) -> Tensor:
    """The windows of a pool over the last `rank` axes, each along a new last axis.

    The padding is made of `fill`, and what `ceil` adds beyond it of `overhang`.
    """
    kernel, stride, padding, dilation = geometry
    each = ((list(it) * rank)[:rank] for it in (kernel, stride or kernel, padding, dilation))
    axes = list(zip(*each, strict=True))
    x = torch.nn.functional.pad(x, [pad for _, _, pad, _ in reversed(axes) for _ in range(2)], value=fill)
    for taps, step, pad, gap in axes:
        size, width = x.shape[-rank], (taps - 1) * gap + 1
        spare = (width - size) % step
        # No window starts in the padding at the end.
        spare = spare if ceil and spare + pad < width else 0
        x = torch.nn.functional.pad(x.movedim(-rank, -1), (0, spare), value=overhang)
        x = x.unfold(-1, width, step)[..., ::gap].movedim(-1, 0)
    return x.permute(*range(rank, x.dim()), *reversed(range(rank))).flatten(-rank)


def max_pool(
    x: Tensor, kernel: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil: Any = 0, *, rank: int
) -> Any:
    geometry, area = (kernel, stride, padding, dilation), x.shape[-rank:]
    positions = torch.arange(math.prod(area), device=x.device).reshape(area)
    values, chosen = _windows(x, rank, geometry, ceil, -math.inf, -math.inf).max(-1)
    positions = _windows(positions, rank, geometry, ceil, 0, 0).expand(*chosen.shape, -1)
    return values, positions.gather(-1, chosen.unsqueeze(-1)).squeeze(-1)


def average_pool(
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil: Any = 0,
    counts_padding: Any = 1,
    divisor: Any = None,
    *,
    rank: int,
) -> Any:
    geometry, ones = (kernel, stride, padding, (1,)), x.new_ones(x.shape[-rank:], dtype=torch.int64)
    counts = _windows(ones, rank, geometry, ceil, int(counts_padding), 0).sum(-1)
    return (_windows(wide(x), rank, geometry, ceil, 0, 0).sum(-1) / (divisor or counts)).to(x.dtype)


def convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, _: Any, *options: Any) -> Any:
    *steps, transposed, _, groups, wanted = options
    stride, padding, dilation = ((list(it) * x.dim())[: x.dim() - 2] for it in steps)
    if transposed:
        return NotImplemented
    sizes = zip(x.shape[2:], grad.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    spare = [size + 2 * pad - (out - 1) * step - gap * (taps - 1) - 1 for size, out, taps, step, pad, gap in sizes]
    of_input = aten.convolution(grad, weight, None, stride, padding, dilation, True, spare, groups)
    # The batch is summed over as channels are, and the result's gradient is the filter.
    images = x.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    sums = aten.convolution(images, grad.transpose(0, 1), None, dilation, padding, stride, False, [0], groups)
    of_weight = sums.transpose(0, 1)[(..., *map(slice, weight.shape[2:]))].contiguous()
    gradients = of_input, of_weight, grad.sum([0, *range(2, x.dim())])
    return tuple(gradient if is_wanted else None for gradient, is_wanted in zip(gradients, wanted, strict=True))
