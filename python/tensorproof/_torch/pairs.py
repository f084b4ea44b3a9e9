"""Complex numbers as pairs of floats, as far as rotary embeddings use them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def is_complex(value: Any) -> bool:
    return isinstance(value, complex) or isinstance(value, Tensor) and value.is_complex()


def real(tensor: Tensor) -> Tensor:
    """A complex tensor as floats, with a further axis of two. Any other stays as it is."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _parts(z: Any) -> tuple[Any, Any]:
    if not isinstance(z, Tensor):
        return z.real, z.imag
    if not z.is_complex():
        return z, 0
    x, y = torch.view_as_real(z.conj() if z.is_conj() else z).unbind(-1)
    return x, -y if z.is_conj() else y


def _join(x: Tensor, y: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(x, y), -1))


def _multiply(z: Any, w: Any) -> Tensor:
    (a, b), (c, d) = _parts(z), _parts(w)
    return _join(a * c - b * d, a * d + b * c)


def _add(z: Any, w: Any, alpha: float = 1) -> Tensor:
    (a, b), (c, d) = _parts(z), _parts(w)
    return _join(a + alpha * c, b + alpha * d)


def _polar(size: Tensor, angle: Tensor) -> Tensor:
    return _join(size * angle.cos(), size * angle.sin())


def _copy(z: Tensor, dtype: torch.dtype | None = None, device: Any = None, **_: Any) -> Tensor:
    return _join(*(part.to(device, (dtype or z.dtype).to_real()) for part in _parts(z)))


RULES: dict[str, Callable[..., Any]] = {
    "complex": _join,
    "polar": _polar,
    "mul": _multiply,
    "add": _add,
    "sub": lambda z, w, alpha=1: _add(z, w, -alpha),
    "exp": lambda z: _polar(_parts(z)[0].exp(), _parts(z)[1]),
    "abs": lambda z: torch.hypot(*_parts(z)),
    "clone": _copy,
    "_to_copy": _copy,
    "index": lambda z, indices: _join(*(torch.ops.aten.index(part, indices) for part in _parts(z))),
}
