"""Tells you whether a tensor runtime computes the right answer, and ships a fast CPU engine that does."""

import importlib
from types import ModuleType

from tensorproof._check import check
from tensorproof._compare import compare
from tensorproof._native import VERSION as __version__
from tensorproof._native import Session, ValueInfo
from tensorproof.errors import Error, InvalidError, UnsupportedError

__all__ = ["Error", "InvalidError", "Session", "UnsupportedError", "ValueInfo", "__version__", "check", "compare"]


def __getattr__(name: str) -> ModuleType:
    # Loaded on first use, because it alone needs the onnx package.
    if name == "backend":
        return importlib.import_module("tensorproof.backend")
    raise AttributeError(f"module 'tensorproof' has no attribute {name!r}")
