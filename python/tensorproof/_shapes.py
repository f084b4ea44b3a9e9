"""The same example at other sizes of its named dimensions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorproof.errors import InvalidError


def resized(
    inputs: Sequence[Any], vary: Sequence[str | None] | None, sizes: Mapping[str, Sequence[int]] | None
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Each other size of each name in turn, with the inputs cut or repeated to fit."""
    if isinstance(vary, str):
        vary = [vary]
    if vary is not None and len(vary) != len(inputs):
        raise InvalidError(f"vary names the axes of {len(vary)} inputs, but there are {len(inputs)}")
    axes = [(names or "").split() for names in vary or [None] * len(inputs)]
    usual: dict[str, int] = {}
    for names, value in zip(axes, inputs, strict=True):
        shape = tuple(getattr(value, "shape", ()))
        if names and len(names) != len(shape):
            raise InvalidError(f"{' '.join(names)!r} does not name each axis of the shape {shape}")
        for name, size in zip(names, shape, strict=False):
            if name != "_" and usual.setdefault(name, size) != size:
                raise InvalidError(f"{name!r} is both {usual[name]} and {size} in the example")
    for name, given in (sizes or {}).items():
        if name not in usual or not all(isinstance(size, int) and size > 0 for size in given):
            raise InvalidError(f"sizes needs a name from vary and whole numbers from 1, not {name!r}: {given}")
    for name, size in usual.items():
        # One past a multiple of every block size, one short of it, and the least.
        for other in dict.fromkeys((sizes or {}).get(name, (size + 1, size - 1, 1))):
            if other not in (0, size) and size > 0:
                pairs = zip(inputs, axes, strict=True)
                yield f"{name}={other}", tuple(_resize(value, names, name, other) for value, names in pairs)


def _resize(value: Any, names: list[str], name: str, size: int) -> Any:
    if name not in names:
        return value
    is_numpy = isinstance(value, np.ndarray)
    strides = value.strides if is_numpy else value.stride()
    for axis in (axis for axis, other in enumerate(names) if other == name):
        value = value[(slice(None),) * axis + ([index % value.shape[axis] for index in range(size)],)]
    # The axes keep their order in memory.
    order = sorted(range(len(names)), key=lambda axis: -abs(strides[axis]))
    back = [order.index(axis) for axis in range(len(names))]
    if is_numpy:
        return np.ascontiguousarray(value.transpose(order)).transpose(back)
    return value.detach().permute(order).contiguous().permute(back)
