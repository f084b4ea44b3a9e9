"""What tensorproof writes, as other tools read it."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jsonschema
import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy

ROOT = Path(__file__).parents[2]


def tensorproof(*arguments):
    command = [sys.executable, "-m", "tensorproof", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_vectors_satisfy_their_schema(tmp_path):
    tensorproof("export", "--out", tmp_path, "--cases", 1, "--max-elements", 400)
    schema = json.loads((tmp_path / "vector.schema.json").read_bytes())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    small = [path for path in tmp_path.glob("*/*.json") if path.stat().st_size < 50_000]
    assert len(small) > 200
    for path in small:
        validator.validate(json.loads(path.read_bytes()))
    assert not validator.is_valid(json.loads(small[0].read_bytes()) | {"test": {"results": {}}})


def test_exported_models_pass_the_onnx_checker(tmp_path):
    tensorproof("export", "--out", tmp_path, "--cases", 1, "--format", "onnx")
    models = list(tmp_path.glob("*/model.onnx"))
    assert len(models) > 200
    for model in models:
        onnx.checker.check_model(model, full_check=True)


def test_the_example_passes_its_toy_and_fails_a_broken_one(tmp_path):
    only = ["--only", "arithmetic/Sub", "--only", "arithmetic/Mul"]
    tensorproof("export", "--out", tmp_path, "--cases", 60, *only)
    example = runpy.run_path(str(ROOT / "examples/judge_vectors.py"))
    assert example["main"](tmp_path)
    example["OPS"]["Mul"] = lambda a, b: a * b * (1 + 2**-20)
    assert not example["main"](tmp_path)


def test_the_vector_in_the_docs_replays(tmp_path):
    text = re.search("```json(.*?)```", (ROOT / "docs/vectors.md").read_text("utf-8"), re.DOTALL)[1]
    (tmp_path / "v.json").write_text(text)
    assert tensorproof("replay", tmp_path).startswith("1 passed")


@pytest.mark.parametrize("dtype", [np.int64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fnuz, ml_dtypes.int4])
def test_numpy_reads_converted_tensors(tmp_path, dtype):
    array = np.array([[1, -2, 3]]).astype(dtype)
    onnx.save_tensor(onnx.numpy_helper.from_array(array, "x"), tmp_path / "x.pb")
    tensorproof("convert", tmp_path / "x.pb", tmp_path / "x.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "x.npz")["x"].view(dtype), array, strict=True)


def test_weights_and_metadata_reach_safetensors(tmp_path):
    weights = {"a": np.ones(3, np.uint8), "b": np.eye(2)}
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "weights", [], [], initializers))
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    onnx.save(model, tmp_path / "m.onnx")
    tensorproof("convert", tmp_path / "m.onnx", tmp_path / "m.safetensors")
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "m.safetensors"), weights)
    with safetensors.safe_open(tmp_path / "m.safetensors", "numpy") as file:
        assert file.metadata() == {"labels": "cat, dog"}
