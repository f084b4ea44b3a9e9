"""Tells you whether a tensor runtime computes the right answer, and ships a fast CPU engine that does."""

import importlib
from types import ModuleType

from tensorproof import _onnxruntime
from tensorproof._check import check
from tensorproof._compare import compare
from tensorproof._kernel import KernelReport, assert_allowed, check_kernel
from tensorproof._native import VERSION as __version__
from tensorproof._native import ModelMetadata, Session, ValueInfo
from tensorproof._onnxruntime import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from tensorproof.errors import Error, InvalidError, UnsupportedError, WrongResult

__all__ = [
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidError",
    "KernelReport",
    "ModelMetadata",
    "RunOptions",
    "Session",
    "SessionOptions",
    "UnsupportedError",
    "ValueInfo",
    "WrongResult",
    "__version__",
    "assert_allowed",
    "check",
    "check_kernel",
    "compare",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]


def __getattr__(name: str) -> ModuleType:
    # Loaded on first use, because it alone needs the onnx package.
    if name == "backend":
        return importlib.import_module("tensorproof.backend")
    if name in ("OrtValue", "IOBinding", "OrtDevice", "SparseTensor"):
        _onnxruntime.refuse("onnxruntime", name)
    raise AttributeError(f"module 'tensorproof' has no attribute {name!r}")
