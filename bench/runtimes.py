"""How each runtime is loaded and called. Each is imported only in its own process."""

import ctypes
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import ml_dtypes
import numpy as np

from bench.problem import Array, Feeds, Problem


@dataclass(frozen=True)
class Call:
    """The call to time, and how to turn its result into arrays for the check."""

    run: Callable[[], Any]
    arrays: Callable[[Any], list[Array]] = list
    # The same call on other inputs. Its results stay valid.
    infer: Callable[[Feeds], list[Array]] | None = None


def is_numpy_native(array: Array) -> bool:
    return not hasattr(ml_dtypes, array.dtype.name)


def as_bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def tensorproof(module: Any, problem: Problem, threads: int) -> Call:
    # The variable that limits OpenVINO limits us alike.
    isa = "avx2" if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2" else None
    enable = os.environ.get("BENCH_ENABLE", "").split()
    infer = partial(module.Session(problem.model, threads=threads, isa=isa, enable=enable).run, None)
    return Call(partial(infer, problem.feeds), infer=infer)


# ONNX's codes for the types that onnxruntime cannot exchange with NumPy.
ONNX_CODES = {"bfloat16": 16, "float8_e4m3fn": 17, "float8_e4m3fnuz": 18, "float8_e5m2": 19, "float8_e5m2fnuz": 20}


def onnxruntime(ort: Any, problem: Problem, threads: int) -> Call:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if problem.unoptimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(problem.model, options, providers=["CPUExecutionProvider"])
    types = [value.type for value in session.get_inputs() + session.get_outputs()]
    if not any("float8" in name or "bfloat16" in name for name in types):
        return Call(partial(session.run, None, problem.feeds), infer=partial(session.run, None))

    def wrap(array: Array) -> Any:
        if is_numpy_native(array):
            return ort.OrtValue.ortvalue_from_numpy(array)
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(as_bits(array), ONNX_CODES[array.dtype.name])

    def unwrap(value: Any) -> Array:
        for name, code in ONNX_CODES.items():
            if code == value.element_type():
                data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
                return np.frombuffer(data, name).reshape(value.shape())
        return np.array(value.numpy())

    feeds = {name: wrap(array) for name, array in problem.feeds.items()}
    return Call(partial(session.run_with_ort_values, None, feeds), lambda values: list(map(unwrap, values)))


def openvino(ov: Any, problem: Problem, threads: int, precision: str = "f32") -> Call:
    core = ov.Core()
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    compiled = core.compile_model(core.read_model(problem.model), "CPU", config)
    feeds = {
        name: array
        if is_numpy_native(array)
        else ov.Tensor(as_bits(array), ov.Shape(array.shape), compiled.input(name).element_type)
        for name, array in problem.feeds.items()
    }
    narrow = {ov.Type.bf16: "bfloat16", ov.Type.f8e4m3: "float8_e4m3fn", ov.Type.f8e5m2: "float8_e5m2"}

    def arrays(results: Any) -> list[Array]:
        return [array.view(narrow.get(port.element_type, array.dtype)) for port, array in results.items()]

    request = compiled.create_infer_request()
    # Shared buffers are its fastest call: it neither copies nor allocates the outputs.
    fastest = partial(request.infer, feeds, share_inputs=True, share_outputs=True)
    return Call(fastest, arrays, lambda others: arrays(request.infer(others, share_inputs=True)))


def pytorch(torch: Any, problem: Problem, threads: int) -> Call:
    target = str(problem.cast_to)
    torch.set_num_threads(threads)
    (array,) = problem.feeds.values()
    source = torch.from_numpy(array.view(np.uint8).copy()).view(getattr(torch, array.dtype.name))
    return Call(partial(source.to, getattr(torch, target)), lambda y: [y.view(torch.uint8).numpy().view(target)])


Loader = Callable[[Any, Problem, int], Call]

# Each runtime's module, and its loader.
RUNTIMES: dict[str, tuple[str, Loader]] = {
    "tensorproof": ("tensorproof", tensorproof),
    "onnxruntime": ("onnxruntime", onnxruntime),
    "openvino": ("openvino", openvino),
    "openvino-bf16": ("openvino", partial(openvino, precision="bf16")),
    "pytorch": ("torch", pytorch),
}


def start(runtime: str, threads: int) -> tuple[str, Callable[[Problem], Call]]:
    """Imports a runtime, without telemetry, and returns its version and its loader."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # OpenVINO reports usage through this package, and does without if it cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    name, load = RUNTIMES[runtime]
    module = import_module(name)
    return str(getattr(module, "__version__", "")), lambda problem: load(module, problem, threads)
