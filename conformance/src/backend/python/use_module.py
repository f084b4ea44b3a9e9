"""Any module with ONNX's backend interface."""

import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

sys.path.append(os.getcwd())
BACKEND = pkgutil.resolve_name("MODULE")
PREPARE = BACKEND.prepare
VERSION = str(getattr(BACKEND, "__version__", ""))
PROFILE = getattr(BACKEND, "tensorproof_profile", {})
CONTRIB_OPS = bool(getattr(BACKEND, "tensorproof_contrib_ops", False))


def prepare(model: bytes | str, settings: dict[str, str]) -> Callable[[dict[str, Any]], list[Any]]:
    proto = onnx.load(model) if isinstance(model, str) else onnx.load_from_string(model)
    names = [output.name for output in proto.graph.output]
    prepared = PREPARE(proto)

    def run(feeds: dict[str, Any]) -> list[Any]:
        outputs = prepared.run(list(feeds.values()))
        if isinstance(outputs, dict):
            return [outputs[name] for name in names]
        return [outputs] if isinstance(outputs, (np.ndarray, np.generic)) else list(outputs)

    return run
