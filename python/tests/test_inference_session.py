"""Scripts that were written for onnxruntime."""

import signal
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import parser

import tensorproof
from tensorproof import backend


def model(graph, header=""):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]{header}> {graph}')


DESCRIBED = model(
    """scale (float[n, 2] x, int64 k, seq(float16[m]) s, optional(bool[1]) o) => (double[n, 2] y, int64 len, bool has) {
        f = Cast <to = 1> (k)  p = Mul(x, f)  y = Cast <to = 11> (p)  len = SequenceLength(s)  has = OptionalHasElement(o)
    }""",
    ', producer_name: "maker", domain: "org.example", model_version: 3, doc_string: "Scales", metadata_props: ["a": "b"]',
)
SMALL = model("g (float[1] x) => (float[1] y) { y = Neg(x) }").SerializeToString()


def script(ort, source):
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.enable_profiling = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(source, sess_options=options, providers=[("CPUExecutionProvider", {})])
    feed = {"x": np.eye(2, dtype="f"), "k": np.array(3), "s": [np.ones(2, "e")], "o": np.ones(1, bool)}
    outputs = session.run(output_names=None, input_feed=feed, run_options=ort.RunOptions())
    meta = session.get_modelmeta()
    fields = ["producer_name", "domain", "version", "description", "graph_name", "graph_description"]
    return (
        [output.tolist() for output in outputs],
        [(value.name, value.type) for value in session.get_inputs() + session.get_outputs()],
        [getattr(meta, name) for name in [*fields, "custom_metadata_map"]],
        (session.get_providers(), session.get_session_options().intra_op_num_threads, ort.get_device()),
    )


def test_a_script_gives_the_same_after_changing_its_import(tmp_path):
    onnx.save(DESCRIBED, tmp_path / "m.onnx")
    for source in [DESCRIBED.SerializeToString(), str(tmp_path / "m.onnx")]:
        assert script(tensorproof, source) == script(onnxruntime, source)


@pytest.mark.parametrize(
    ("name", "attempt"),
    [
        ("CUDAExecutionProvider", lambda: tensorproof.InferenceSession(SMALL, providers=["CUDAExecutionProvider"])),
        ("disabled_optimizers", lambda: tensorproof.InferenceSession(SMALL, disabled_optimizers=["a"])),
        ("io_binding", lambda: tensorproof.InferenceSession(SMALL).io_binding()),
        ("enable_profiling", lambda: setattr(tensorproof.SessionOptions(), "enable_profiling", True)),
        ("register_custom_ops_library", lambda: tensorproof.SessionOptions().register_custom_ops_library("a")),
        (
            "denormal",
            lambda: tensorproof.SessionOptions().add_session_config_entry("session.set_denormal_as_zero", "1"),
        ),
        ("OrtValue", lambda: tensorproof.OrtValue),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(name, attempt):
    with pytest.raises(tensorproof.UnsupportedError, match=name):
        attempt()


def test_a_provider_that_is_passed_over_is_named():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = tensorproof.InferenceSession(SMALL, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.run(None, {"x": [1]})[0] == -1


def test_a_long_run_without_a_loop_can_be_stopped():
    products = " ".join(f"v{at + 1} = MatMul(v{at}, v{at})" for at in range(3000))
    chain = model(f"g (float[n, n] v0) => (float[n, n] v3000) {{ {products} }}")
    session, feed = tensorproof.InferenceSession(chain.SerializeToString()), {"v0": np.eye(1024, dtype="f")}
    options = tensorproof.RunOptions()
    threading.Timer(0.2, setattr, [options, "terminate", True]).start()
    with pytest.raises(InterruptedError, match="terminate"):
        session.run(None, feed, options)
    # Other tests run the command in this process, and it puts in a handler of its own.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    finished = []
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        # A signal that was handled only after the run would find its results stored.
        finished.extend(map(session.run, [None], [feed]))
    assert not finished
    assert session.run(None, {"v0": np.eye(2, dtype="f")})[0].trace() == 2


def test_is_compatible_tells_the_truth():
    unknown = model("g (string[n] x) => (string[n] y) { y = StringConcat(x, x) }")
    training = model("g (float[n] x) => (float[n] y) <float p = {0.5}, bool on = {1}> { y = Dropout(x, p, on) }")
    assert backend.is_compatible(DESCRIBED) and backend.is_compatible(onnx.load_from_string(SMALL))
    assert not backend.is_compatible(DESCRIBED, "CUDA")
    assert not backend.is_compatible(unknown) and not backend.is_compatible(training)
