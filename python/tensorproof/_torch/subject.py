"""A PyTorch reference and its example, as the native checks need them."""

import inspect
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tensorproof._kernel import Arrays, Guide
from tensorproof._torch.capture import capture, uncompiled
from tensorproof._torch.pairs import real
from tensorproof._torch.tensors import bits, distinct, overlaps, to_array, to_tensor, with_layout_of
from tensorproof._torch.widened import Widened, widen
from tensorproof.errors import InvalidError


def result_tensors(results: Any) -> list[torch.Tensor]:
    return [real(leaf) for leaf in pytree.tree_leaves(results) if isinstance(leaf, torch.Tensor)]


def parameter_names(function: Any, count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        given = [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
    except (TypeError, ValueError):
        given = []
    return given[:count] + [f"input_{number}" for number in range(len(given), count)]


def _names(function: Any, inputs: Sequence[Any]) -> list[str]:
    """A name for each leaf of `inputs`."""
    given = parameter_names(function, len(inputs))
    leaves = ((name, pytree.tree_leaves_with_path(value)) for name, value in zip(given, inputs, strict=False))
    return [name + pytree.keystr(path) for name, paths in leaves for path, _ in paths]


class TorchSubject:
    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any]) -> None:
        self.function = function
        self.leaves, self.structure = pytree.tree_flatten(tuple(inputs))
        # A tensor that is given twice is one input.
        named = zip(self.leaves, _names(function, inputs), strict=True)
        unique = {id(leaf): (leaf, name) for leaf, name in reversed(list(named)) if isinstance(leaf, torch.Tensor)}
        self.numbers = {
            key: at for at, key in enumerate(dict.fromkeys(id(it) for it in self.leaves if id(it) in unique))
        }
        self.tensors = [distinct(real(unique[key][0].detach())) for key in self.numbers]
        self.names = [unique[key][1] for key in self.numbers]
        if not self.tensors:
            raise InvalidError("a PyTorch reference needs a tensor among its inputs")
        self.example = [to_array(tensor).copy() for tensor in self.tensors]
        self.buffers: list[torch.Tensor] = []
        self.is_widened = all(tensor.device.type != "mps" for tensor in self.tensors)
        self.is_fresh = True
        self.guide: Guide | None = self._estimate, self._own_results

        own = [tensor.clone(memory_format=torch.contiguous_format) for tensor in self.tensors]
        with torch.no_grad():
            self.reference, steering, self.written = capture(lambda: self._results_of_reference(own), own)
        self.steering = steering + [at for at, tensor in enumerate(self.tensors) if overlaps(tensor)]

    def _arguments(self, tensors: Sequence[torch.Tensor]) -> Any:
        pairs = zip(self.numbers, tensors, strict=True)
        given = {id(leaf): leaf for leaf in self.leaves}
        whole = {key: torch.view_as_complex(it) if given[key].is_complex() else it for key, it in pairs}
        whole = {key: it if it.shape == given[key].shape else it.expand(given[key].shape) for key, it in whole.items()}
        return pytree.tree_unflatten([whole.get(id(leaf), leaf) for leaf in self.leaves], self.structure)

    def _results_of_reference(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return result_tensors(self.function(*self._arguments(tensors)))

    def _own_results(self, inputs: Arrays, widened: bool = False) -> Arrays:
        if widened:
            tensors = [widen(to_tensor(array, like)) for array, like in zip(inputs, self.tensors, strict=True)]
        else:
            tensors = [with_layout_of(tensor) for tensor in self.tensors]
            self._fill(tensors, inputs)
        with torch.no_grad(), uncompiled(), Widened() if widened else nullcontext():
            results = self._results_of_reference(tensors)
        return [to_array(tensor) for tensor in results + [tensors[number] for number in self.written]]

    def _estimate(self, inputs: Arrays) -> Arrays | None:
        is_first, self.is_fresh = self.is_fresh, False
        try:
            return self._own_results(inputs, self.is_widened)
        except Exception:  # noqa: BLE001 - the function is the user's
            # It may refuse a probe. But the first inputs are the example, on which it can only have refused f64.
            return self._own_results(inputs) if is_first and self.estimate_natively() else None

    def estimate_natively(self) -> bool:
        """Runs the reference in its own types from now on. Says whether that is a change."""
        was_widened, self.is_widened = self.is_widened, False
        return was_widened

    def results(self, actual: Any) -> Arrays:
        if self.written:
            raise InvalidError(f"the reference writes to {self.names[self.written[0]]}; have it work on a clone")
        return [to_array(tensor) for tensor in result_tensors(actual)]

    def _fill(self, buffers: Sequence[torch.Tensor], inputs: Arrays) -> list[torch.Tensor]:
        sources = [to_tensor(array, like) for array, like in zip(inputs, self.tensors, strict=True)]
        for buffer, source in zip(buffers, sources, strict=True):
            bits(buffer).copy_(bits(source))
        return sources

    def run(self, kernel: Callable[..., Any], inputs: Arrays) -> Arrays | str:
        # The same memory serves every call, which shows a result that is cached by address.
        self.buffers = self.buffers or [with_layout_of(tensor) for tensor in self.tensors]
        sources = self._fill(self.buffers, inputs)
        with torch.no_grad():
            results = result_tensors(kernel(*self._arguments([buffer.detach() for buffer in self.buffers])))
        arrays = [to_array(tensor) for tensor in results + [self.buffers[number] for number in self.written]]
        for number, (buffer, source) in enumerate(zip(self.buffers, sources, strict=True)):
            if number not in self.written and not torch.equal(bits(buffer), bits(source)):
                return f"the kernel overwrote its input {self.names[number]}, which the reference does not"
        return arrays

    def save(self, inputs: Arrays, folder: Path) -> tuple[Any, Path]:
        tensors = [with_layout_of(tensor) for tensor in self.tensors]
        self._fill(tensors, inputs)
        arguments, path = self._arguments(tensors), folder / "inputs.pt"
        is_plain = torch.Tensor | int | float | str | torch.dtype | None
        with open(folder / "partial", "wb") as file:
            torch.save(pytree.tree_map(lambda leaf: leaf if isinstance(leaf, is_plain) else None, arguments), file)
        os.replace(folder / "partial", path)
        return arguments, path

    def usual_profile(self) -> str:
        """What the tensors' device may do under PyTorch's present settings."""
        device = next((it.device for it in self.tensors if it.device.type != "cpu"), None)
        if device is None or device.type != "cuda" or torch.version.hip:
            return ""
        major, minor = torch.cuda.get_device_capability(device)
        # Ada sums 16-bit floats as Ampere does, and float8 as Hopper does.
        changes = ["v100" if major < 8 else "a100" if major == 8 else "h100" if major == 9 else "b200"]
        if (major, minor) == (8, 9) or major > 10:
            changes = ["a100", "float8_sum_bits=13"]
        matmul, dtypes = torch.backends.cuda.matmul, {tensor.dtype for tensor in self.tensors}
        if major >= 8 and _allows_tf32(matmul):
            changes.append("tf32_products")
        if major >= 8 and _allows_tf32(getattr(torch.backends.cudnn, "conv", torch.backends.cudnn)):
            changes.append("tf32_convolutions")
        if (torch.float16 in dtypes and matmul.allow_fp16_reduced_precision_reduction) or (
            torch.bfloat16 in dtypes and matmul.allow_bf16_reduced_precision_reduction
        ):
            changes.append("narrow_partial_sums=1")
        if torch.float16 in dtypes and getattr(matmul, "allow_fp16_accumulation", False):
            changes.append("wide_accumulator=false")
        return ",".join(changes)


def _allows_tf32(backend: Any) -> bool:
    precision = getattr(backend, "fp32_precision", None)
    return bool(backend.allow_tf32) if precision is None else bool(precision == "tf32")
