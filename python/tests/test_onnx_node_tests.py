"""ONNX's own node tests, through `tensorproof.backend`."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import tensorproof

FEWEST_PASSES = 1987


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def test_each_node_test_passes_or_is_refused_as_unsupported():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    passed, wrong = 0, {}
    for case in cases:
        try:
            prepared = tensorproof.backend.prepare(case.model)
            for inputs, expected in case.data_sets:
                actual = prepared.run(list(inputs))
                Runner.assert_similar_outputs([as_array(value) for value in expected], actual, case.rtol, case.atol)
            passed += 1
        except tensorproof.UnsupportedError:
            pass
        except (AssertionError, tensorproof.InvalidError) as error:
            wrong[case.name] = str(error)
    print(f"{passed} of {len(cases)} node tests passed")
    assert wrong == {}
    assert passed >= FEWEST_PASSES
