"""Runs a function once under PyTorch's dispatcher, and records its calls to ATen ops.

A tensor is recorded as a place in a storage, so a view is no call at all. What no input bears on and no rounding can
change becomes a constant. An op that the native side has no rule for is decomposed first.
"""

import json
import re
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tensorproof import _native
from tensorproof._torch import pairs, rules
from tensorproof._torch.tensors import dtype_name, to_array
from tensorproof.errors import UnsupportedError

# Their results take only a shape and a type from their operand.
_SHAPED_LIKE = {f"{fill}_like" for fill in ("empty", "zeros", "ones", "full")} | {
    f"new_{fill}" for fill in ("empty", "empty_strided", "zeros", "ones", "full")
}
_NUMBERED = {"full", "full_like", "new_full", "scalar_tensor", "arange", "linspace", "logspace"}
# Through these, the data decides what the function does next.
_STEERING = {"_local_scalar_dense", "nonzero", "equal", "allclose", "is_nonzero", "bincount", "_unique2", "unique_dim"}
# On most CPUs these are far slower in 16 bits than in f32.
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "convolution"}
_HALVES = torch.float16, torch.bfloat16
_FUSED = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu, torch.nn.functional.batch_norm}
_LEAVING = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__}


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class DispatchMode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Nothing is compiled meanwhile, and to import the compiler takes seconds.
        return False


class Recorder(DispatchMode):
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.calls: list[dict[str, Any]] = []
        self.constants: list[Any] = []
        self.steering: set[int] = set()
        self.written: set[int] = set()
        # For each storage in the trace, its number and the inputs that bear on it.
        self._known: dict[int, tuple[int, frozenset[int]]] = {}
        self._frozen: dict[int, dict[Any, dict[str, Any]]] = {}
        # These keep an address from being used again.
        self._seen: list[Any] = []
        self._decomposing: list[Any] = []
        self._inputs = {_storage(tensor): number for number, tensor in enumerate(inputs)}
        self.inputs = [self._define(tensor, frozenset([number])) for number, tensor in enumerate(inputs)]

    def _number(self, tensor: torch.Tensor) -> int:
        self._seen.append(StorageWeakRef(tensor.untyped_storage()))
        return len(self._seen)

    def _define(self, tensor: torch.Tensor, sources: frozenset[int]) -> dict[str, Any]:
        number, earlier = self._known.get(_storage(tensor)) or (self._number(tensor), frozenset())
        self._known[_storage(tensor)] = number, earlier | sources
        return _place(number, tensor)

    def _constant(self, tensor: torch.Tensor) -> dict[str, Any]:
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        place = _place(self._number(tensor), copy)
        self.calls.append({"op": "constant", "args": {"number": {"int": len(self.constants)}}, "results": [place]})
        self.constants.append(to_array(copy))
        return place

    def place(self, tensor: torch.Tensor) -> dict[str, Any]:
        if known := self._known.get(_storage(tensor)):
            return _place(known[0], tensor)
        frozen = self._frozen.setdefault(_storage(tensor), {})
        layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
        if layout not in frozen:
            frozen[layout] = self._constant(tensor)
        return frozen[layout]

    def sources(self, tensors: Sequence[torch.Tensor]) -> frozenset[int]:
        return frozenset().union(*(self._known[key][1] for key in map(_storage, tensors) if key in self._known))

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return {"tensor": self.place(value)}
        if isinstance(value, list | tuple):
            return {"list": [self._argument(item) for item in value]}
        if isinstance(value, int) and -(2**63) <= value < 2**63:
            return {"int": int(value)}
        if isinstance(value, int | float):
            return {"float": struct.unpack("Q", struct.pack("d", value))[0]}
        return {"text": str(value)}

    def _record(self, op: str, arguments: dict[str, Any], run: Callable[[], Any], written: Sequence[Any] = ()) -> Any:
        operands = tensors_in(list(arguments.values()))
        for tensor in written:
            if _storage(tensor) not in self._known:
                size = tensor.untyped_storage().nbytes() // tensor.element_size()
                whole = self._constant(tensor.as_strided((size,), (1,), 0))
                self._known[_storage(tensor)] = whole["storage"], frozenset()
            if _storage(tensor) in self._inputs:
                self.written.add(self._inputs[_storage(tensor)])
        given = {name: self._argument(value) for name, value in arguments.items() if value is not None}
        sources, result = self.sources(operands), run()
        self.calls.append({"op": op, "args": given, "results": [self._define(t, sources) for t in tensors_in(result)]})
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        schema, name = func._schema, func.overloadpacket.__name__
        op = name if name.endswith("__") else name.removesuffix("_")
        arguments = {it.name: it.default_value for it in schema.arguments if it.has_default_value()}
        arguments |= dict(zip((it.name for it in schema.arguments), args, strict=False)) | kwargs
        written = tensors_in(
            [arguments[it.name] for it in schema.arguments if it.alias_info and it.alias_info.is_write]
        )
        operands = [] if op in _SHAPED_LIKE else tensors_in(list(arguments.values()))

        def run() -> Any:
            is_slow = op in _PRODUCTS and not written and args[0].is_cpu and args[0].dtype in _HALVES
            if is_slow and all(it.dtype == args[0].dtype for it in operands):
                return func(*(it.float() if isinstance(it, torch.Tensor) else it for it in args), **kwargs).to(
                    args[0].dtype
                )
            return func(*args, **kwargs)

        if torch.Tag.nondeterministic_seeded in func.tags and op not in rules.ATTENTION_OPS:
            raise UnsupportedError(f"the reference draws random numbers with {func}")
        if func is torch.ops.aten.view.dtype and args[0].dtype != args[1]:
            if _storage(args[0]) not in self._known:
                return run()
            if args[0].element_size() != args[1].itemsize:
                with self:
                    return rules.reinterpreted(*args)
            return self._record("bitcast", arguments, lambda: run().clone())
        is_view = func.is_view or op == "_unsafe_view" or torch.Tag.inplace_view in func.tags
        if is_view and not func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            return run()
        if op in _STEERING or op.startswith("_assert") or func is torch.ops.aten.repeat_interleave.Tensor:
            self.steering |= self.sources(operands) if not op.startswith("_assert") else set()
            return run()
        if not operands:
            return self._made(func, op, args, kwargs)
        is_known = any(_storage(tensor) in self._known for tensor in written)
        is_fixed = not self.sources(operands) and not is_known
        lowers = func.namespace == "aten" and _native.Reference.lowers(op) and "out" not in arguments
        decomposition = None if lowers or self._decomposing.count(func) > 1 else rules.decomposition(func)
        if op in ("polar", "complex") or any(map(pairs.is_complex, [*arguments.values(), *operands])):
            lowers, decomposition = False, pairs.RULES.get(name)
        if is_fixed and not written and not (lowers or decomposition):
            return run()
        if is_fixed and not written:
            result = run()
            if not any(tensor.is_floating_point() or tensor.is_complex() for tensor in tensors_in(result)):
                return result
        if lowers:
            return self._record(op, arguments, run, written)
        if decomposition is not None:
            self._decomposing.append(func)
            try:
                with self:
                    result = decomposition(*args, **kwargs)
            finally:
                self._decomposing.pop()
            if result is not NotImplemented:
                return result
        if is_fixed:
            for tensor in written:
                self._frozen.pop(_storage(tensor), None)
            return run()
        raise UnsupportedError(f"the reference uses {func}, which tensorproof cannot judge")

    def _made(self, func: Any, op: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """A new tensor. A kernel may hold its numbers more exactly than its type does."""
        result = func(*args, **kwargs)
        if "empty" in op:
            result.untyped_storage().fill_(0)
        elif op in _NUMBERED and result.is_floating_point() and result.element_size() > 1:
            exact = func(*args, **kwargs | {"dtype": torch.float64, "device": torch.device("cpu")})
            if not torch.equal(exact, result.cpu().double()):
                return self._record("_to_copy", {"self": exact}, lambda: result)
        return result


def _place(storage: int, tensor: torch.Tensor) -> dict[str, Any]:
    return {
        "storage": storage,
        "dtype": dtype_name(tensor.dtype),
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "offset": tensor.storage_offset(),
    }


@contextmanager
def _unfused() -> Iterator[None]:
    """Keeps vendors' libraries from taking a whole layer as one op."""
    libraries: Any = torch.backends.mkldnn, torch.backends.cudnn
    before = [library.enabled for library in libraries]
    try:
        for library in libraries:
            library.enabled = False
        yield
    finally:
        for library, enabled in zip(libraries, before, strict=True):
            library.enabled = enabled


def uncompiled() -> Any:
    """A context in which a compiled function runs as it was written."""
    can_compile = "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance")
    return torch.compiler.set_stance("force_eager") if can_compile else nullcontext()


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    """Sees what the dispatcher does not: attention as a whole, and data that leaves PyTorch."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _LEAVING:
            self.recorder.steering |= self.recorder.sources([args[0]])
        if func is torch.nn.functional.scaled_dot_product_attention:
            func = rules.attention
        if func in _FUSED:
            with _unfused():
                return func(*args, **kwargs or {})
        return func(*args, **kwargs or {})


def capture(
    function: Callable[[], list[torch.Tensor]], inputs: Sequence[torch.Tensor]
) -> tuple[_native.Reference, list[int], list[int]]:
    """The reference that `function` is of `inputs`, those of them that steer it, and those that it writes to.

    The latter count as further results.
    """
    recorder = Recorder(inputs)
    try:
        with uncompiled(), sdpa_kernel(SDPBackend.MATH), _Functions(recorder), recorder:
            results = function()
    except NotImplementedError as error:
        if op := re.search(r"HigherOrderOperator (\w+)", str(error)):
            raise UnsupportedError(f"the reference uses {op[1]}, which tensorproof cannot judge") from None
        raise
    written = sorted(recorder.written)
    outputs = [recorder.place(tensor) for tensor in results + [inputs[number] for number in written]]
    trace = json.dumps({"inputs": recorder.inputs, "calls": recorder.calls, "outputs": outputs})
    return _native.Reference.from_trace(trace, recorder.constants), sorted(recorder.steering), written
