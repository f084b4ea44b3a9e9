"""PyTorch's tensors to and from NumPy's arrays, bit for bit."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from tensorproof.errors import UnsupportedError

INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if dtype.is_complex or not (hasattr(np, name) or hasattr(ml_dtypes, name)):
        raise UnsupportedError(f"tensors of {dtype} are not supported")
    return name


def wide(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` in the type that PyTorch computes with."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory as integers, which every device can copy and compare."""
    return tensor.detach().view(INTEGERS[tensor.element_size()])


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    name = dtype_name(tensor.dtype)
    array: NDArray[Any] = bits(tensor.resolve_neg()).cpu().contiguous().numpy()
    return array.view(getattr(ml_dtypes, name, name))


def to_tensor(array: NDArray[Any], like: torch.Tensor) -> torch.Tensor:
    integers = array.view(dtype_name(INTEGERS[array.itemsize]))
    return torch.from_numpy(integers).to(like.device).view(like.dtype)


def distinct(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` without the repeats of its broadcast axes."""
    return tensor[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in tensor.stride())]


def with_layout_of(tensor: torch.Tensor) -> torch.Tensor:
    """New memory with the same strides and alignment. The gaps between its elements hold NaN, or -1."""
    if tensor.numel() == 0:
        return torch.empty_like(tensor)
    offset = int(tensor.storage_offset()) % 256
    span = offset + 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    memory = torch.full((span * tensor.element_size(),), 255, dtype=torch.uint8, device=tensor.device)
    return memory.view(tensor.dtype).as_strided(tensor.shape, tensor.stride(), offset)


def overlaps(tensor: torch.Tensor) -> bool:
    """Whether two of its elements may share memory, as the windows of `unfold` do."""
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += max(size - 1, 0) * stride
    return False
