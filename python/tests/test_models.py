"""Real models, against onnxruntime. `BENCH_MODELS` names a folder made by `bench/export_models.py`."""

import os
from pathlib import Path

import numpy as np
import pytest

import tensorproof

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")

FOLDER = os.environ.get("BENCH_MODELS")
MODELS = sorted(Path(FOLDER).glob("*.onnx")) if FOLDER else []


def assert_matches_onnxruntime(path, feeds, tolerance, options=None):
    ours, theirs = tensorproof.Session(path), onnxruntime.InferenceSession(path, options)
    for feed in feeds:
        for actual, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("path", [path for path in MODELS if "quantized" not in path.stem], ids=lambda path: path.stem)
def test_a_model_matches(path):
    assert_matches_onnxruntime(path, [dict(np.load(path.with_suffix(".npz")))], 1e-4)


@pytest.mark.parametrize("path", [path for path in MODELS if "quantized" in path.stem], ids=lambda path: path.stem)
def test_a_quantised_model_matches(path):
    # A last-place difference before a quantiser becomes a step of 1/255 of the tensor's range, in each of 24 layers.
    # onnxruntime's optimised run differs from its own plain one by more than this, so the plain one is the yardstick.
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert_matches_onnxruntime(path, [dict(np.load(path.with_suffix(".npz")))], 5e-2, plain)


@pytest.mark.parametrize("path", [path for path in MODELS if path.stem == "minilm"])
def test_any_batch_and_length_match(path):
    random = np.random.default_rng(0)

    def feed(batch, length):
        mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
        ids = random.integers(1000, 30000, (batch, length))
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}

    assert_matches_onnxruntime(path, [feed(1, 1), feed(3, 17), feed(2, 200), feed(3, 17)], 1e-4)
