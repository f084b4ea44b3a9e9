"""ONNX's own node tests, through `tensorproof.backend`."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import tensorproof

FEWEST_PASSES = 2140


def as_array(value):
    if value is None or isinstance(value, list):
        return value
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def compare(case, expected, actual):
    if isinstance(expected, list):
        assert isinstance(actual, list)
        assert len(actual) == len(expected)
        for pair in zip(expected, actual, strict=True):
            compare(case, *pair)
    elif case.name.startswith("test_bernoulli"):
        # The stored results are NumPy's own random numbers, which the op does not promise.
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert set(actual.flat) <= {0, 1}
    else:
        # These store NumPy's rounding error, 1.9e-7, where the true result is 0.
        atol = 2e-7 if case.name.startswith("test_dft_inverse") else case.atol
        Runner.assert_similar_outputs([expected], [actual], case.rtol, atol)


def test_each_node_test_passes_or_is_refused_as_unsupported():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    passed, wrong = 0, {}
    for case in cases:
        try:
            prepared = tensorproof.backend.prepare(case.model)
            for inputs, expected in case.data_sets:
                actual = prepared.run(list(inputs))
                compare(case, [as_array(value) for value in expected], list(actual))
            assert tensorproof.backend.is_compatible(case.model)
            passed += 1
        except tensorproof.UnsupportedError:
            pass
        except (AssertionError, tensorproof.InvalidError) as error:
            wrong[case.name] = str(error)
    print(f"{passed} of {len(cases)} node tests passed")
    assert wrong == {}
    assert passed >= FEWEST_PASSES
