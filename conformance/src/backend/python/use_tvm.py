"""Apache TVM: Relax's importer, compiled by LLVM."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

VERSION = tvm.__version__


def to_array(value: Any) -> Any:
    # A tensor of sizes comes back as a shape.
    return value.numpy() if hasattr(value, "numpy") else np.array(value, np.int64)


def prepare(model: bytes | str, settings: dict[str, str]) -> Callable[[dict[str, Any]], list[Any]]:
    proto = onnx.load(model) if isinstance(model, str) else onnx.load_from_string(model)
    module = relax.transform.DecomposeOpsForInference()(from_onnx(proto))
    main = relax.VirtualMachine(tvm.compile(module, settings.get("target", "llvm")), tvm.cpu())["main"]

    def run(feeds: dict[str, Any]) -> list[Any]:
        result = main(*map(tvm.runtime.tensor, feeds.values()))
        return [to_array(value) for value in (result if len(proto.graph.output) > 1 else [result])]

    return run
