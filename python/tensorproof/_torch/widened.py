"""Runs a function with every float in f64."""

from typing import Any

import torch

from tensorproof._torch import rules
from tensorproof._torch.capture import DispatchMode

# A cast to float8 still rounds, since it is part of the formula.
_WIDER = dict.fromkeys([torch.float16, torch.bfloat16, torch.float32], torch.float64) | {torch.cfloat: torch.cdouble}


def widen(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(_WIDER.get(value.dtype, value.dtype))
    if isinstance(value, list | tuple):
        return [widen(item) for item in value]
    return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value


class Widened(DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view and func is not torch.ops.aten.lift_fresh.default:
            return func(*args, **kwargs)
        if func.overloadpacket is torch.ops.aten._scaled_mm:
            with self:
                return rules.scaled_mm(*args, **kwargs)
        is_mutable = func._schema.is_mutable
        first = list(args[:1]) if is_mutable else widen(args[:1])
        result = func(*first, *widen(args[1:]), **{name: widen(value) for name, value in kwargs.items()})
        return widen(result) if isinstance(result, torch.Tensor) and not is_mutable else result
