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


def parsed(graph, opsets='"" : 21', ir_version=10):
    return parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{opsets}]> g {graph}")


def run(model, **feed):
    return tensorproof.Session(model.SerializeToString()).run(None, feed)[0]


SHARED, OTHER_SHARED = f"hub/blobs/aa/{'a' * 64}", f"hub/blobs/bb/{'b' * 64}"
PRIVATE = f"hub/models--me--net/blobs/{'c' * 40}"


@pytest.mark.parametrize(
    ("model_blob", "data_blob", "is_read"),
    [
        (SHARED, OTHER_SHARED, True),
        (PRIVATE, SHARED, True),
        (SHARED, PRIVATE, True),
        (SHARED, "hub/token", False),
        (SHARED, "hub/blobs/bb/notes", False),
        (SHARED, f"other/{OTHER_SHARED}", False),
        ("hub/a/b/model", SHARED, False),
    ],
)
def test_a_model_in_hugging_faces_cache_reaches_only_its_blobs(tmp_path, model_blob, data_blob, is_read):
    path = with_external_weights(tmp_path / "snapshot")
    for file, blob in [(path, tmp_path / model_blob), (path.parent / "weights", tmp_path / data_blob)]:
        blob.parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(file.rename(blob))
    if is_read:
        np.testing.assert_array_equal(tensorproof.Session(path).run(None, {"x": X})[0], X * 11)
    else:
        with pytest.raises(tensorproof.InvalidError, match="outside the model's folder"):
            tensorproof.Session(path)


def test_tensors_may_share_external_data(tmp_path):
    model = parsed("() => (float[3] y) { y = Sum(a, b, c) }")
    for name, offset in [("a", 1), ("b", 5), ("c", 1)]:
        tensor = model.graph.initializer.add(name=name, dims=[3], data_type=1, data_location=1)
        tensor.external_data.add(key="location", value="data")
        tensor.external_data.add(key="offset", value=str(offset))
    (tmp_path / "data").write_bytes(b"\0" + X.tobytes())
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.testing.assert_array_equal(tensorproof.Session(tmp_path / "m.onnx").run(None, {})[0], 2 * X[:3] + X[1:])


@pytest.mark.parametrize("opsets", ['"" : 11, "ai.onnx" : 13', '"" : 13, "" : 11'])
def test_the_highest_opset_counts(opsets):
    model = parsed("(float[1,2,2] x) => (float[1,2,2] y) { y = Softmax(x) }", opsets)
    np.testing.assert_array_equal(run(model, x=np.zeros((1, 2, 2), np.float32)), 0.5)


def test_a_default_is_used_unless_it_is_fed():
    model = parsed("""(float[4] x, float k, int64[n] shape) => (y) <float k = {2}, int64[1] shape = {4}>
        { square = Mul(k, k) t = Mul(x, square) y = Reshape(t, shape) }""")
    session = tensorproof.Session(model.SerializeToString())
    assert [value.name for value in session.get_inputs()] == ["x"]
    assert [value.name for value in session.get_overridable_initializers()] == ["k", "shape"]
    three, square = {"k": np.float32(3)}, {"shape": np.array([2, 2])}
    for feed in [{}, three, square, square | three, {"k": np.float32(5)}, {}]:
        expected = (X * feed.get("k", 2) ** 2).reshape(feed.get("shape", 4))
        np.testing.assert_array_equal(session.run(None, feed | {"x": X})[0], expected, strict=True)
    for feed, cause in [(three, "'x' is missing"), ({"x": X, "k": X}, "'k' must be f32"), ({"j": X}, "x, k, shape")]:
        with pytest.raises(tensorproof.InvalidError, match=cause):
            session.run(None, feed)


def sparse(indices, shape=(2, 3)):
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), shape)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_constants_are_read(indices):
    model = parsed("() => (y) { y = Add(w, c) }")
    model.graph.sparse_initializer.append(sparse(indices))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["c"], sparse_value=sparse(indices)))
    np.testing.assert_array_equal(run(model), [[0, 14, 0], [0, 0, 16]])


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (sparse([1, 6]), "outside shape"),
        (sparse([[0, 3], [1, 2]]), "outside shape"),
        (sparse([-1, 2]), "outside shape"),
        (sparse([1, 1]), "must ascend"),
        (sparse([1]), "cannot place 2 values"),
        (sparse([1, 5], shape=(1 << 17, 1 << 17)), "over the limit"),
    ],
)
def test_a_bad_sparse_constant_is_refused(tensor, cause):
    model = parsed("() => (y) { y = Neg(w) }")
    model.graph.sparse_initializer.append(tensor)
    with pytest.raises(tensorproof.InvalidError, match=f"tensor 'w'.*{cause}"):
        run(model)


def test_private_attributes_are_ignored_but_binary_text_is_invalid():
    model = parsed("(float[4] x) => (y) { c = Constant<value_float = 2.0>() y = Mul(x, c) }")
    for node in model.graph.node:
        node.attribute.append(helper.make_attribute("__note", b"\xff\xfe"))
    np.testing.assert_array_equal(run(model, x=X), X * 2)
    with pytest.raises(tensorproof.InvalidError, match="'approximate' must be string, not binary data"):
        tensorproof.backend.run_node(helper.make_node("Gelu", ["x"], ["y"], approximate=b"\xff"), [X])


@pytest.mark.parametrize(
    ("graph", "error", "cause"),
    [
        ("(x) => (y) { y = com.microsoft.MoE(x, x) }", tensorproof.UnsupportedError, r"com\.microsoft\.MoE"),
        ("(x) => (y) { t = a.Relu(x) y = Adam(t) }", tensorproof.UnsupportedError, r"Adam \(node 'y'\), a\.Relu"),
        ("(seq(string[n]) x) => (y) { y = Identity(x) }", tensorproof.UnsupportedError, r"sequence<string\[n\]>"),
        ("(x) => (y) { y = Gelu(x) }", tensorproof.InvalidError, "opset 16 has no such op"),
        ("(x) => (y) { t = a.Relu(x) y = Add(t) }", tensorproof.InvalidError, "input 'B' is missing"),
    ],
)
def test_what_we_lack_differs_from_what_is_wrong(graph, error, cause):
    with pytest.raises(error, match=cause):
        tensorproof.Session(parsed(graph, '"" : 16, "a" : 1').SerializeToString())
