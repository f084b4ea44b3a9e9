"""MNN, whose converter reads and writes only files."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

# This module installs a logging client and reports to a server as it is imported.
sys.modules["MNN.tools.utils.log"] = None  # type: ignore[assignment]

import _tools
import MNN
import numpy as np
import onnx

VERSION = MNN.version()
# MNN keeps other types in one of these, and so cannot be fed them or return them.
TYPES = {"float32": MNN.expr.float, "int32": MNN.expr.int, "uint8": MNN.expr.uint8}


def prepare(model: bytes | str, settings: dict[str, str]) -> Callable[[dict[str, Any]], list[Any]]:
    graph = (
        onnx.load(model, load_external_data=False) if isinstance(model, str) else onnx.load_from_string(model)
    ).graph
    inputs, outputs = ([value.name for value in values] for values in (graph.input, graph.output))
    for value in [*graph.input, *graph.output]:
        code = value.type.tensor_type.elem_type
        if code and (dtype := onnx.helper.tensor_dtype_to_np_dtype(code)).name not in TYPES:
            raise NotImplementedError(f"inputs and outputs of {dtype}")
    with tempfile.TemporaryDirectory() as folder:
        source, converted = Path(model if isinstance(model, str) else f"{folder}/model.onnx"), Path(folder, "model.mnn")
        if isinstance(model, bytes):
            source.write_bytes(model)
        _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", str(source), "--MNNModel", str(converted)])
        if not converted.exists():
            raise RuntimeError("the converter wrote no model")
        module = MNN.nn.load_module_from_file(
            str(converted),
            inputs,
            outputs,
            shape_mutable=True,
            precision_mode=MNN.expr.PrecisionMode.High,
            thread_num=int(settings.get("threads", 1)),
        )

    def run(feeds: dict[str, Any]) -> list[Any]:
        values = [MNN.expr.const(it, it.shape, MNN.expr.NCHW, TYPES[it.dtype.name]) for it in feeds.values()]
        results = module.forward(values)
        if len(results) != len(outputs):
            raise RuntimeError("the model did not run")
        # An array that is read lives only as long as its variable.
        results = [MNN.expr.convert(result, MNN.expr.NCHW) for result in results]
        return [np.array(result.read()) for result in results]

    return run
