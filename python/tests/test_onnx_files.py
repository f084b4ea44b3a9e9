"""Models as ONNX's own tools write them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import tensorproof

X = np.arange(-2, 2, dtype=np.float32)


def with_external_weights(folder):
    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> g (float[4] x) => (float[4] y) { y = Add(x, w) }'
    )
    model.graph.initializer.append(numpy_helper.from_array(X * 10, "w"))
    folder.mkdir()
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    return folder / "model.onnx"


def test_external_data_is_read(tmp_path):
    path = with_external_weights(tmp_path / "model")
    np.testing.assert_array_equal(tensorproof.Session(path).run(None, {"x": X})[0], X * 11)
    with pytest.raises(tensorproof.InvalidError, match="load the model by path"):
        tensorproof.Session(path.read_bytes())
    (path.parent / "weights").write_bytes(b"short")
    with pytest.raises(tensorproof.InvalidError, match="tensor 'w'.*'weights' ends at byte 5"):
        tensorproof.Session(path)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_stays_in_the_models_folder(tmp_path, way):
    path = with_external_weights(tmp_path / "model")
    outside = (path.parent / "weights").rename(tmp_path / "weights")
    (path.parent / "link").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = {
        "parent": "../weights",
        "absolute": str(outside),
        "link": "link",
    }[way]
    path.write_bytes(model.SerializeToString())
    with pytest.raises(tensorproof.InvalidError, match="outside the model's folder"):
        tensorproof.Session(path)


HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'
LOCAL = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def test_local_functions_are_expanded():
    model = parser.parse_model(f"""
        {HEADER} g (float[4] x) => (float[4] y) {{ t = local.Leak(x) y = local.Twice<slope = 0.25>(t) }}
        {LOCAL} Leak <slope: float = 0.5> (x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}
        {LOCAL} Twice <slope> (x) => (y) {{ t = local.Leak<slope: float = @slope>(x) y = Add(t, t) }}
    """)
    np.testing.assert_array_equal(tensorproof.backend.run_model(model, X)[0], [-0.5, -0.25, 0, 2])


def test_functions_that_multiply_are_refused():
    levels = "".join(
        f"{LOCAL} F{n} (x) => (y) {{ a = local.F{n + 1}(x) b = local.F{n + 1}(a) y = local.F{n + 1}(b) }}"
        for n in range(20)
    )
    last = f"{LOCAL} F20 (x) => (y) {{ y = Neg(x) }}"
    model = parser.parse_model(f"{HEADER} g (float[4] x) => (float[4] y) {{ y = local.F0(x) }} {levels} {last}")
    with pytest.raises(tensorproof.InvalidError, match="over the limit"):
        tensorproof.backend.prepare(model)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.int32, np.uint32, np.int64, np.float16, np.float64])
def test_typed_fields_read_as_raw_data_does(dtype):
    values = np.array([0, 1, -3 if np.dtype(dtype).kind in "if" else 3]).astype(dtype)
    tensor = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [3], values, raw=False)
    [y] = tensorproof.backend.run_node(helper.make_node("Constant", [], ["y"], value=tensor), [])
    np.testing.assert_array_equal(y, values, strict=True)
