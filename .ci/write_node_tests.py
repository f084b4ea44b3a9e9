"""Writes ONNX's node tests, which the onnx package makes in memory, as test folders under the folder named."""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests


def message(value: Any, info: onnx.ValueInfoProto) -> Any:
    if isinstance(value, onnx.TensorProto):
        return value
    if info.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, info.name)
    if info.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, info.name)
    return numpy_helper.from_array(np.asarray(value), info.name)


def write(root: Path) -> None:
    for case in load_model_tests(kind="node"):
        assert case.model and case.data_sets
        for number, (inputs, outputs) in enumerate(case.data_sets):
            folder = root / case.name / f"test_data_set_{number}"
            folder.mkdir(parents=True, exist_ok=True)
            graph = case.model.graph
            for role, values, declared in [("input", inputs, graph.input), ("output", outputs, graph.output)]:
                for position, (value, info) in enumerate(zip(values, declared, strict=False)):
                    (folder / f"{role}_{position}.pb").write_bytes(message(value, info).SerializeToString())
        onnx.save(case.model, root / case.name / "model.onnx")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(Path(sys.argv[1]))
