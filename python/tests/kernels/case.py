from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

BF16, F16, F32, F8 = torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn


@dataclass(frozen=True)
class Case:
    name: str
    is_faulty: bool
    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    example: Callable[[], tuple[Any, ...]]
    report: str = ""


CASES: list[Case] = []


def faulty(name: str, kernel: Any, reference: Any, example: Any, report: str = "") -> None:
    CASES.append(Case(name, True, kernel, reference, example, report))


def correct(name: str, kernel: Any, reference: Any, example: Any) -> None:
    CASES.append(Case(name, False, kernel, reference, example))


def randn(dtype: torch.dtype, *shapes: tuple[int, ...]) -> Callable[[], tuple[torch.Tensor, ...]]:
    return lambda: tuple(torch.randn(shape).to(dtype) for shape in shapes)


def truncated(x: torch.Tensor, bits: int) -> torch.Tensor:
    """An f32 tensor without its last `bits` bits."""
    return (x.contiguous().view(torch.int32) & -(1 << bits)).view(F32)
