"""A graph rewriter. Its one output is the rewritten model, which tensorproof's reference runs."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

NAME = "MODULE"
if NAME.startswith("python:"):
    sys.path.append(os.getcwd())
    FUNCTION = pkgutil.resolve_name(NAME.removeprefix("python:"))
    if not callable(FUNCTION):
        raise TypeError(f"{NAME} is not a function")
    PACKAGE: Any = sys.modules.get(getattr(FUNCTION, "__module__", "").partition(".")[0])
else:
    PACKAGE = importlib.import_module("onnx" if NAME == "version-converter" else NAME)
VERSION = str(getattr(PACKAGE, "__version__", ""))
if NAME == "onnxoptimizer":
    PASSES = PACKAGE.get_fuse_and_elimination_passes()
if NAME == "version-converter":
    KNOBS = [{"name": "to", "values": ["next", "newest", "previous"], "default": "newest", "varied": 75}]


def convert(model: onnx.ModelProto, to: str) -> onnx.ModelProto:
    opset, newest = model.opset_import[0].version, onnx.defs.onnx_opset_version()
    target = {"next": min(opset + 1, newest), "newest": newest, "previous": opset - 1}[to]
    try:
        return onnx.version_converter.convert_version(model, target)
    except RuntimeError as error:
        # It promises only the conversions that it has an adapter for.
        raise NotImplementedError(str(error)) from error


def rewrite(model: onnx.ModelProto, settings: dict[str, str]) -> Any:
    match NAME:
        case "onnxslim":
            return PACKAGE.slim(model)
        case "onnxsim":
            return PACKAGE.simplify(model)[0]
        case "onnxoptimizer":
            return PACKAGE.optimize(model, [it for it in PASSES if it not in settings.get("disable", "").split(",")])
        case "onnxscript":
            return PACKAGE.optimizer.optimize(model)
        case "version-converter":
            return convert(model, settings.get("to", "newest"))
    # A function that returns nothing has worked in place.
    rewritten = FUNCTION(model)
    return model if rewritten is None else rewritten


def prepare(model: bytes | str, settings: dict[str, str]) -> Callable[[dict[str, Any]], list[Any]]:
    rewritten = rewrite(onnx.load(model) if isinstance(model, str) else onnx.load_from_string(model), settings)
    if not isinstance(rewritten, onnx.ModelProto):
        raise TypeError(f"it returned a {type(rewritten).__name__}, and not a model")
    return lambda feeds: [np.frombuffer(rewritten.SerializeToString(), np.uint8)]
