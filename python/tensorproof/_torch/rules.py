"""Ops in terms of simpler ones, where PyTorch's own decomposition is missing or ends in an op without a rule."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from tensorproof._torch import windows
from tensorproof._torch.tensors import INTEGERS, wide

aten = torch.ops.aten
Rule = Callable[..., Any]

# They are tagged as random for the sake of dropout.
ATTENTION_OPS = {"_scaled_dot_product_attention_math", "scaled_dot_product_attention", "dropout"}


def _in_f32(formula: Rule) -> Rule:
    def rule(x: Tensor, *rest: Any) -> Tensor:
        result: Tensor = formula(wide(x), *rest)
        return result.to(x.dtype) if x.is_floating_point() else result

    return rule


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`scaled_dot_product_attention`, as its documentation has it."""
    q, k, v = wide(query), wide(key), wide(value)
    if enable_gqa:
        k, v = (it.repeat_interleave(q.shape[-3] // it.shape[-3], -3) for it in (k, v))
    scores = q @ k.transpose(-1, -2) * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    if is_causal:
        is_later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        scores = scores.masked_fill(is_later, -math.inf)
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -math.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    shares: Tensor = torch.nn.functional.dropout(aten._safe_softmax(scores, -1), dropout_p)
    return (shares @ v).to(query.dtype)


def reinterpreted(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.view(dtype)` for a type of another width, in little-endian order."""
    own, other = (INTEGERS[size] for size in (x.element_size(), dtype.itemsize))
    step, count = 8 * min(own.itemsize, other.itemsize), max(own.itemsize, other.itemsize)
    shifts, words = torch.arange(0, 8 * count, step, device=x.device), x.view(own).long()
    if own.itemsize > other.itemsize:
        return (words.unsqueeze(-1) >> shifts).flatten(-2).to(other).view(dtype)
    parts = (words & (1 << step) - 1).reshape(*x.shape[:-1], -1, len(shifts))
    return (parts << shifts).sum(-1).to(other).view(dtype)


def _flattened(x: Tensor, indices: list[Tensor | None]) -> tuple[list[int], Tensor, Tensor, int]:
    """For advanced indexing: an order of axes with the indexed ones first, `x` with those as one, the index into it,
    and the axis at which the index's own axes belong in the result."""
    given: list[Tensor | None] = []
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        given.extend(index.nonzero().unbind(1) if index is not None and is_mask else [index])
    picks = {axis: index.to(x.device) for axis, index in enumerate(given) if index is not None}
    flat = torch.zeros((), dtype=torch.int64, device=x.device)
    for axis, index in picks.items():
        flat = flat * x.shape[axis] + index.long() % x.shape[axis]
    axes, others = list(picks), [axis for axis in range(x.dim()) if axis not in picks]
    rows = x.permute(axes + others).flatten(0, len(axes) - 1)
    return axes + others, rows, flat, axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0


def _index(x: Tensor, indices: list[Tensor | None]) -> Tensor:
    _, rows, flat, at = _flattened(x, indices)
    picked = rows.index_select(0, flat.flatten()).reshape((*flat.shape, *rows.shape[1:]))
    return picked.movedim(tuple(range(flat.dim())), tuple(range(at, at + flat.dim()))).contiguous()


def _index_put(x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False, *_: Any) -> Tensor:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == torch.bool and values.dim() == 0:
        mask = mask.reshape((*mask.shape, *[1] * (x.dim() - mask.dim())))
        return torch.where(mask, x + values if accumulate else values, x)
    order, rows, flat, at = _flattened(x, indices)
    rest = rows.shape[1:]
    values = values.to(x.device).expand((*rest[:at], *flat.shape, *rest[at:]))
    values = values.movedim(tuple(range(at, at + flat.dim())), tuple(range(flat.dim()))).reshape(flat.numel(), *rest)
    index = flat.reshape(-1, *[1] * len(rest)).expand(values.shape)
    rows = rows.scatter_add(0, index, values) if accumulate else rows.scatter(0, index, values)
    return rows.reshape([x.shape[axis] for axis in order]).permute([order.index(axis) for axis in range(x.dim())])


def _into_view(view: Rule) -> Rule:
    def rule(x: Tensor, source: Tensor, *where: Any, **options: Any) -> Tensor:
        result = x.clone(memory_format=torch.contiguous_format)
        view(result, *where, **options).copy_(source)
        return result

    return rule


def scaled_mm(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Any = None, _: Any = None, dtype: Any = None, *__: Any
) -> Tensor:
    if scale_a.numel() not in (1, a.shape[0]) or scale_b.numel() not in (1, b.shape[1]):
        return NotImplemented
    product = a.float() @ b.float() * scale_a.reshape(-1, 1) * scale_b.reshape(1, -1)
    result: Tensor = (product if bias is None else product + bias).to(dtype or a.dtype)
    return result


def _group_norm(
    x: Tensor, weight: Any, bias: Any, batch: int, channels: int, area: int, groups: int, eps: float
) -> Any:
    """PyTorch's own rule multiplies `x` and its mean apart, and their difference then has a useless bound."""
    rows = wide(x).reshape(batch, groups, channels // groups * area)
    variance, mean = torch.var_mean(rows, -1, correction=0, keepdim=True)
    factor = (variance + eps).rsqrt()
    y = ((rows - mean) * factor).reshape(batch, channels, area)
    y = y if weight is None else y * weight[:, None]
    y = y if bias is None else y + bias[:, None]
    kept = (x if weight is None else weight).dtype
    return y.reshape(x.shape).to(x.dtype), mean.squeeze(-1).to(kept), factor.squeeze(-1).to(kept)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = torch.where(y == 0, y * 0, wide(y) / x).atan()
    turned = angle + torch.where(y.signbit(), -math.pi, math.pi)
    return torch.where(x.signbit(), turned, angle).to(torch.result_type(y, x * 1.0))


def _skipping_nan(extreme: Rule) -> Rule:
    return lambda x, y: extreme(torch.where(x.isnan(), y, x), torch.where(y.isnan(), x, y))


def _running(is_better: Rule) -> Rule:
    """`cummax` or `cummin`, over spans that double."""

    def rule(x: Tensor, dim: int) -> tuple[Tensor, ...]:
        values = x.movedim(dim, -1)
        pair = [values, torch.arange(values.shape[-1], device=x.device).expand(values.shape)]
        for span in (1 << power for power in range(max(values.shape[-1] - 1, 0).bit_length())):
            stays = is_better(pair[0][..., span:], pair[0][..., :-span]) | pair[0][..., span:].isnan()
            pair = [torch.cat([it[..., :span], it[..., span:].where(stays, it[..., :-span])], -1) for it in pair]
        return tuple(it.movedim(-1, dim).contiguous() for it in pair)

    return rule


def _kth(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    return tuple((it.narrow(dim, k - 1, 1) if keepdim else it.select(dim, k - 1)).clone() for it in x.sort(dim))


def _median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _median(x.flatten(), 0)[0] if dim is None else _kth(x, (x.shape[dim] + 1) // 2, dim, keepdim)


def _search(edges: Tensor, x: Any, out_int32: bool = False, right: bool = False, side: Any = None, **rest: Any) -> Any:
    if rest.get("sorter") is not None:
        return NotImplemented
    edges, x = edges.unsqueeze(-2) if edges.dim() > 1 else edges, torch.as_tensor(x).unsqueeze(-1)
    return (edges <= x if right or side == "right" else edges < x).sum(-1).to(torch.int32 if out_int32 else torch.int64)


def _solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    if not left:
        return _solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    if upper:
        return _solve_triangular(a.flip(-1, -2), b.flip(-2), upper=False, unitriangular=unitriangular).flip(-2)
    rows: list[Tensor] = []
    for at in range(a.shape[-1]):
        row = b[..., at, None, :] - (a[..., at, None, :at] @ torch.cat(rows, -2) if at else a[..., :1, :1] * 0)
        rows.append(row if unitriangular else row / a[..., at, at, None, None])
    return torch.cat(rows, -2)


def _fake_quantize(x: Tensor, scale: Any, zero: Any, least: int, greatest: int) -> tuple[Tensor, Tensor]:
    codes = (wide(x) * (1 / scale)).round() + zero
    return ((codes.clamp(least, greatest) - zero) * scale).to(x.dtype), (codes >= least) & (codes <= greatest)


def _fake_quantize_channels(x: Tensor, scale: Tensor, zero: Tensor, axis: int, *limits: int) -> tuple[Tensor, Tensor]:
    shape = -1, *[1] * (x.dim() - 1 - axis % x.dim())
    return _fake_quantize(x, scale.reshape(shape), zero.reshape(shape), *limits)


_RULES: dict[str, Rule] = {
    "exp2": _in_f32(lambda x: torch.exp(x * math.log(2))),
    "log2": _in_f32(lambda x: torch.log(x) / math.log(2)),
    "log10": _in_f32(lambda x: torch.log(x) / math.log(10)),
    "erfc": _in_f32(lambda x: 1 - torch.erf(x)),
    "hypot": _in_f32(lambda x, y: (x.square() + wide(y).square()).sqrt()),
    "signbit": lambda x: (x < 0) | (x.reciprocal() < 0),
    "copysign": lambda x, y: torch.where(torch.as_tensor(y).signbit(), -x.abs(), x.abs()),
    "trunc": lambda x: torch.div(x, 1, rounding_mode="trunc"),
    "log_sigmoid_forward": lambda x: (-torch.nn.functional.softplus(-x), x.new_empty(x.shape)),
    "embedding": lambda weight, indices, *_: weight[indices],
    "index": _index,
    "_unsafe_index": _index,
    "index_put": _index_put,
    "_index_put_impl": _index_put,
    "_unsafe_index_put": _index_put,
    "slice_scatter": _into_view(aten.slice),
    "select_scatter": _into_view(aten.select),
    "diagonal_scatter": _into_view(aten.diagonal),
    "as_strided_scatter": _into_view(aten.as_strided),
    "_scaled_mm": scaled_mm,
    "_weight_int8pack_mm": lambda x, codes, scales: (wide(x) @ codes.to(wide(x).dtype).T * scales).to(x.dtype),
    "addbmm": lambda c, a, b, **scales: torch.addmm(c, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **scales),
    "_cdist_forward": lambda x, y, p, _: torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1),
    "linalg_solve_triangular": _solve_triangular,
    "native_group_norm": _group_norm,
    "atan2": _atan2,
    "fmax": _skipping_nan(torch.maximum),
    "fmin": _skipping_nan(torch.minimum),
    "cummax": _running(torch.ge),
    "cummin": _running(torch.le),
    "kthvalue": _kth,
    "median": _median,
    "searchsorted": _search,
    "masked_select": lambda x, mask: _index(x.expand_as(x + mask), [mask.expand_as(x + mask)]),
    "fake_quantize_per_tensor_affine_cachemask": _fake_quantize,
    "fake_quantize_per_channel_affine_cachemask": _fake_quantize_channels,
    **{f"max_pool{rank}d_with_indices": partial(windows.max_pool, rank=rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(windows.average_pool, rank=rank) for rank in (2, 3)},
    "convolution_backward": windows.convolution_backward,
    "_convolution": lambda *args: aten.convolution(*args[:9]),
}


def decomposition(func: Any) -> Rule | None:
    """A function that computes the op `func` from others."""
    if func.namespace == "prims":
        return getattr(func, "impl_aten", None)
    name, schema = func.overloadpacket.__name__, func._schema
    if func.namespace == "aten" and any(it.name == "out" for it in schema.arguments):
        return lambda *args, out, **options: out.copy_(func.overloadpacket(*args, **options))
    if func.namespace == "aten" and (rule := _RULES.get(name.removesuffix("_"))):
        return (lambda x, *rest: x.copy_(rule(x, *rest))) if schema.is_mutable else rule
    if func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return func.decompose  # type: ignore[no-any-return]
    if func not in decomposition_table and name.endswith("_") and hasattr(aten, name[:-1]):
        return lambda x, *rest, **options: x.copy_(getattr(aten, name[:-1])(x, *rest, **options))
    found: Rule | None = decomposition_table.get(func)
    return found
