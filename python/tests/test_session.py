import os
import signal
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, parser

import tensorproof


def model(graph, opset=21):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {graph}').SerializeToString()


SCALE = model("g (float[n, 3] x, float k) => (float[n, 3] y, float[n, 3] z) { y = Mul(x, k) z = Neg(x) }")
X = np.arange(6, dtype=np.float32).reshape(2, 3)
K = np.array(2, np.float32)


def test_outputs_come_in_the_order_asked_for():
    session = tensorproof.Session(SCALE)
    y, z = session.run(None, {"x": X, "k": K})
    np.testing.assert_array_equal(y, 2 * X)
    np.testing.assert_array_equal(session.run(["z", "y"], {"k": K, "x": X}), [z, y])
    assert [(value.name, value.dtype, value.shape) for value in session.get_inputs()] == [
        ("x", "float32", ["n", 3]),
        ("k", "float32", []),
    ]


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-1, ::-1],
        np.broadcast_to(X[0], (2, 3)),
        X.astype(">f4"),
        np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        X[:0],
        X.tolist(),
    ],
    ids=["fortran", "reversed", "broadcast", "big-endian", "misaligned", "empty", "list"],
)
def test_any_array_layout_is_read(x):
    [y] = tensorproof.Session(SCALE).run(["y"], {"x": x, "k": np.float32(2)})
    np.testing.assert_array_equal(y, 2 * np.asarray(x, np.float32), strict=True)


@pytest.mark.parametrize("count", [5, 5001])
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fnuz", "float8_e5m2", "float4_e2m1fn", "int4", "uint2"])
def test_narrow_types_pass_both_ways(name, count):
    dtype = np.dtype(getattr(ml_dtypes, name))
    code = helper.np_dtype_to_tensor_dtype(dtype)
    nodes = [
        helper.make_node("Cast", ["x"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("Cast", ["wide"], ["y"], to=code),
    ]
    outputs = [onnx.ValueInfoProto(name="wide"), onnx.ValueInfoProto(name="y")]
    graph = helper.make_graph(nodes, "g", [helper.make_tensor_value_info("x", code, [count])], outputs)
    x = np.resize([0, 1, 2, 3] if name == "uint2" else [0, 1, -2, 3], count).astype(dtype)
    wide, y = tensorproof.backend.run_model(helper.make_model(graph), [x])
    np.testing.assert_array_equal(wide, x.astype(np.float32), strict=True)
    assert (y.dtype, y.tobytes()) == (dtype, x.tobytes())


def test_results_are_the_callers_own():
    session = tensorproof.Session(SCALE)
    x = np.ones((4000, 3), np.float32)
    first, _ = session.run(None, {"x": x, "k": K})
    first += 1
    second, _ = session.run(None, {"x": x * 5, "k": K})
    del session
    assert (first == 3).all() and (second == 10).all()


def test_threads_share_a_session():
    session = tensorproof.Session(SCALE, threads=2)
    right = []

    def work(k):
        for rows in range(1, 60_000, 1999):
            [y] = session.run(["y"], {"x": np.ones((rows, 3), np.float32), "k": np.float32(k)})
            right.append(bool((y == k).all()))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 4 * 31


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"x": X}, "input 'k' is missing"),
        (None, {"x": X, "k": K, "w": K}, "no input named 'w'"),
        (None, {"x": X.T, "k": K}, r"input 'x' must be f32\[n,3\], not f32\[3,2\]"),
        (None, {"x": X.astype(np.float64), "k": K}, r"not f64\[2,3\]"),
        (["w"], {"x": X, "k": K}, "no output named 'w'"),
    ],
)
def test_a_bad_feed_is_named(names, feed, message):
    with pytest.raises(tensorproof.InvalidError, match=message):
        tensorproof.Session(SCALE).run(names, feed)


def test_a_bad_model_is_named(tmp_path):
    path = tmp_path / "cut.onnx"
    with pytest.raises(FileNotFoundError, match="cut.onnx"):
        tensorproof.Session(path)
    path.write_bytes(SCALE[:-9])
    with pytest.raises(tensorproof.InvalidError, match="cut.onnx"):
        tensorproof.Session(path)
    with pytest.raises(tensorproof.UnsupportedError, match="Momentum.*TfIdfVectorizer"):
        tensorproof.Session(model("g (float[2, 2] x) => (float y) { r = TfIdfVectorizer(x) y = Momentum(r) }"))


def test_a_single_node_runs():
    [y] = tensorproof.backend.run_node(helper.make_node("Sub", ["a", "b"], ["y"]), [X, K])
    np.testing.assert_array_equal(y, X - 2)


@pytest.mark.parametrize("name", ["model.onnx", "model.tpa"])
def test_a_session_outlives_its_file(tmp_path, name):
    source, path = tmp_path / "source.onnx", tmp_path / name
    source.write_bytes(model("g (int64[1] i) => (float[1] y) <float[3] w = {1, 2, 3}> { y = Gather(w, i) }"))
    subprocess.run([sys.executable, "-m", "tensorproof", "convert", source, path], check=True)
    session = tensorproof.Session(path)
    path.write_bytes(bytes(path.stat().st_size))
    assert session.run(None, {"i": [2]})[0] == [3]


def test_mistaken_arguments_are_taken_or_explained():
    [z] = tensorproof.Session(SCALE, disable="fuse-maps").run("z", {"x": X, "k": K})
    np.testing.assert_array_equal(z, -X)
    with pytest.raises(TypeError, match="SerializeToString.*not ModelProto"):
        tensorproof.Session(onnx.load_from_string(SCALE))
    with pytest.raises(tensorproof.InvalidError, match="no pass is called 'wino'; use fold, "):
        tensorproof.Session(SCALE, disable=["wino"])


CONV = model(
    "g (float[1, 64, h, w] x, float[64, 64, 3, 3] k) => (float[1, 64, h, w] y) { y = Conv<pads=[1, 1, 1, 1]>(x, k) }"
)


def test_a_convolution_of_a_mask_is_exact_unless_winograd_is_asked_for():
    x = np.zeros((1, 64, 40, 40), np.float32)
    x[..., :21, :21] = np.random.default_rng(0).integers(0, 2, (64, 21, 21))
    feed = {"x": x, "k": np.ones((64, 64, 3, 3), np.float32)}
    counts = np.lib.stride_tricks.sliding_window_view(np.pad(x[0].sum(0), 1), (3, 3)).sum((2, 3))
    [exact] = tensorproof.Session(CONV).run(None, feed)
    [fast] = tensorproof.Session(CONV, enable="winograd").run(None, feed)
    assert (exact == counts).all()
    assert 0 < abs(fast - counts).max() < 0.01


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_other_runs_can_run():
    session, stop = tensorproof.Session(CONV, threads=2), threading.Event()
    k = np.ones((64, 64, 3, 3), np.float32)

    def corner(number):
        x = np.ones((1, 64, 2 + number % 17, 2 + number // 17 % 17), np.float32)
        return session.run(None, {"x": x, "k": k})[0][0, 0, 0, 0]

    def serve():
        number = 0
        while not stop.is_set():
            corner(number := number + 7)

    servers = [threading.Thread(target=serve) for _ in range(2)]
    for server in servers:
        server.start()
    try:
        for number in range(40):
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(int(corner(number) != 256))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        for server in servers:
            server.join()
