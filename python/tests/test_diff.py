"""`diff` on a small network with deep sums, against onnxruntime with one kernel changed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper
from planted_kernels import BLOCKS, CONTRIB_FAULTS, FAULTS, INTEGER

FORMS = ["f16", "f32", "int8", "if", "loop"]


class Network:
    """A convolutional stem and a transformer layer."""

    def __init__(self, form):
        self.form, self.dtype = form, np.float16 if form == "f16" else np.float32
        self.nodes, self.constants, self.random = [], [], np.random.default_rng(0)
        self.result = self.head(self.feed_forward(self.attend(self.stem("image"))))

    def op(self, op, *inputs, results=1, **attributes):
        outputs = [f"{op}_{len(self.nodes)}" + "'" * count for count in range(results)]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs if results > 1 else outputs[0]

    def constant(self, values, dtype=None):
        self.constants.append(
            numpy_helper.from_array(np.asarray(values, dtype or self.dtype), f"c{len(self.constants)}")
        )
        return self.constants[-1].name

    def weights(self, *shape, depth=1):
        return self.constant(self.random.standard_normal(shape) / depth**0.5)

    def whole_weights(self, *shape):
        return self.constant(self.random.integers(-60, 60, shape), np.int8)

    def reshape(self, x, *shape):
        return self.op("Reshape", x, self.constant(shape, np.int64))

    def stem(self, x):
        x = self.op("Conv", x, self.weights(32, 64, 3, 3, depth=576), self.weights(32), pads=[1] * 4)
        x = self.op("InstanceNormalization", x, self.weights(32), self.weights(32))
        x = self.op("Conv", self.op("Relu", x), self.weights(32, 1, 5, 5, depth=25), group=32, pads=[2] * 4)
        x = self.op("Mul", x, self.op("Sigmoid", self.op("GlobalAveragePool", x)))
        x = self.op("ConvTranspose", x, self.weights(32, 8, 4, 4, depth=128), strides=[2, 2], pads=[1] * 4)
        return self.reshape(x, 1, 48, 256)

    def attend(self, x):
        def heads(order):
            projected = self.op("MatMul", x, self.weights(256, 256, depth=256))
            return self.op("Transpose", self.reshape(projected, 1, 48, 4, 64), perm=order)

        q, k, v = heads([0, 2, 1, 3]), heads([0, 2, 3, 1]), heads([0, 2, 1, 3])
        shares = self.op("Softmax", self.op("Div", self.op("MatMul", q, k), self.constant(8)))
        mixed = self.op("Attention", self.op("MatMul", shares, v), q, v, is_causal=1)
        x = self.op("Add", x, self.reshape(self.op("Transpose", mixed, perm=[0, 2, 1, 3]), 1, 48, 256))
        return self.op("LayerNormalization", x, self.weights(256), self.weights(256), epsilon=1e-12)

    def feed_forward(self, x):
        if self.form == "int8":
            whole, scale, zero = self.op("DynamicQuantizeLinear", x, results=3)
            sums = self.op("MatMulInteger", whole, self.whole_weights(256, 1024), zero)
            wide = self.op(
                "Mul", self.op("Cast", sums, to=TensorProto.FLOAT), self.op("Div", scale, self.constant(500))
            )
            scales = self.constant(self.random.uniform(5e-4, 1e-3, (32, 256)))
            down = self.op("DequantizeLinear", self.whole_weights(1024, 256), scales, axis=0, block_size=32)
        else:
            wide, down = self.op("MatMul", x, self.weights(256, 1024, depth=256)), self.weights(1024, 256, depth=1024)
        x = self.op("Add", x, self.op("MatMul", self.op("Gelu", wide), down))
        square = self.op("ReduceMean", self.op("Pow", x, self.constant(2)), self.constant([-1], np.int64))
        return self.op("Div", x, self.op("Sqrt", self.op("Add", square, self.constant(1e-6))))

    def head(self, x):
        x = self.op("RMSNormalization", x, self.weights(256))
        states = self.op(
            "LSTM", self.reshape(x, 48, 1, 256), *(self.weights(1, 64, n, depth=n) for n in [256, 16]), hidden_size=16
        )
        pooled = self.op("ReduceSum", x, self.constant([1], np.int64), keepdims=0)
        logits = self.op("Gemm", pooled, self.weights(10, 256, depth=256), self.weights(10), transB=1)
        return self.op("Concat", logits, self.reshape(states, 1, -1), axis=1)

    def save(self, folder):
        feeds = {"image": self.random.standard_normal((1, 64, 16, 24)).astype(self.dtype)}
        element = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))

        def graph(nodes, result, inputs=(), constants=()):
            return helper.make_graph(
                nodes, "g", inputs, [helper.make_tensor_value_info(result, element, None)], constants
            )

        nodes, result, constants = self.nodes, self.result, self.constants
        if self.form == "if":
            feeds["wanted"] = np.array(False)
            other = graph([helper.make_node("Flatten", ["image"], [result])], result)
            nodes = [
                helper.make_node(
                    "If", ["wanted"], ["y"], then_branch=other, else_branch=graph(nodes, result, (), constants)
                )
            ]
            result, constants = "y", ()
        if self.form == "loop":
            feeds["trips"] = np.array(2)
            body = onnx.parser.parse_graph("b (int64 step, bool before) => (bool after) { after = Identity(before) }")
            body.MergeFrom(graph(nodes, result, (), constants))
            nodes, result, constants = [helper.make_node("Loop", ["trips", ""], ["y"], body=body)], "y", ()
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        model = helper.make_model(
            graph(nodes, result, inputs, constants), opset_imports=[helper.make_opsetid("", 23)], ir_version=11
        )
        onnx.save(model, folder / "model.onnx")
        np.savez(folder / "inputs.npz", **feeds)


def diff(folder, *words, fault=""):
    paths = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = os.environ | {"PLANTED_FAULT": fault, "PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-m", "tensorproof", "diff", "model.onnx", "--input", "inputs.npz", "--json", *words]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    return done.returncode, json.loads(done.stdout) if done.stdout else done.stderr


def diff_planted(folder, form, fault=""):
    Network(form).save(folder)
    return diff(folder, "--backend", "python:planted_kernels", fault=fault)


def trials():
    """Every third fault in one form, or with `$EVERY_FAULT` each in all the forms that have its kernel."""
    for number, (name, fault) in enumerate(FAULTS.items()):
        forms = [FORMS[number // 3 % len(FORMS)]]
        if os.environ.get("EVERY_FAULT"):
            forms = FORMS
        elif number % 3:
            continue
        yield from ((name, form) for form in (["int8"] if fault[:3] in (BLOCKS, INTEGER) else forms))


@pytest.mark.parametrize("form", FORMS)
def test_a_sound_runtime_has_every_node_proved_or_probed(tmp_path, form):
    status, report = diff_planted(tmp_path, form)
    assert (status, report["findings"], report["unchecked"]) == (0, [], [])
    count = len(Network(form).nodes)
    assert len(report["model"]["nodes"]) == {"if": count + 1, "loop": 2 * (count + 1) + 1}.get(form, count)
    assert ("f16 sums are kept in f32" in report["model"]["measurements"]) == (form == "f16")


@pytest.mark.parametrize(("fault", "form"), list(trials()))
def test_a_changed_kernel_is_named_and_no_other(tmp_path, fault, form):
    status, report = diff_planted(tmp_path, form, fault)
    wrong = {node["op"] for node in report["model"]["nodes"] if node["standing"] == "wrong"} - {"Loop"}
    # A probe of quantised weights holds both the node that decodes them and their product.
    assert (status, wrong - {"MatMul"} if FAULTS[fault][:3] == BLOCKS else wrong) == (1, {FAULTS[fault][0]})


def save(folder, text, **feeds):
    imports = '"": 21, "ai.onnx.ml": 3, "com.microsoft": 1'
    onnx.save(onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {text}"), folder / "model.onnx")
    np.savez(folder / "inputs.npz", **feeds)


def test_a_scan_a_long_loop_and_a_sequence_are_judged_whole(tmp_path):
    text = """(float[3] x, float[3, 5] steps, int64 trips) => (float[5, 3] seen, float[3] z) {
        y, seen = Scan(x, steps) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_directions = [1], body = b (float[3] h, float[3] s) => (float[3] sum, float[3] shown) {
                sum = Add(h, s) shown = Tanh(sum) }>
        last = Loop(trips, , y) <body = c (int64 i, bool on, float[3] v) => (bool again, float[3] w) {
            again = Identity(on) twice = Add(v, v) w = Sin(twice) }>
        both = SequenceConstruct(x, last)
        one = Constant<value = int64 {1}>()
        z = SequenceAt(both, one) }"""
    save(tmp_path, text, x=np.ones(3, "f"), steps=np.arange(15, dtype="f").reshape(3, 5) / 7, trips=np.array(500))
    status, report = diff(tmp_path, "--backend", "onnxruntime")
    assert (status, report["unchecked"]) == (0, [])
    ops = [node["op"] for node in report["model"]["nodes"]]
    assert (ops.count("Tanh"), ops.count("Sin"), ops.count("SequenceConstruct")) == (5, 32, 1)


def test_a_loop_that_goes_wrong_late_is_no_all_clear(tmp_path):
    text = """(float[3] x, int64 trips) => (float[3] last) {
        last = Loop(trips, , x) <body = c (int64 i, bool on, float[3] v) => (bool again, float[3] w) {
            again = Identity(on) twice = Add(v, v) turned = Sin(twice) pulled = Sin(turned) w = Neg(pulled) }> }"""
    save(tmp_path, text, x=np.ones(3, "f"), trips=np.array(501))
    (tmp_path / "tired.py").write_text(
        "import numpy, onnxruntime.backend, types\n"
        "def prepare(model):\n"
        "    run = onnxruntime.backend.prepare(model).run\n"
        "    cut = lambda x: numpy.array(500) if x.dtype == 'int64' and x.shape == () and x > 500 else x\n"
        "    return types.SimpleNamespace(run=lambda inputs: run([cut(x) for x in inputs]))\n"
    )
    assert diff(tmp_path, "--backend", "onnxruntime")[0] == 0
    assert diff(tmp_path, "--backend", "python:tired")[0] in (1, 3)


@pytest.mark.parametrize("fault", CONTRIB_FAULTS)
def test_a_changed_kernel_of_onnxruntimes_own_is_named(tmp_path, fault):
    text = """(float16[1, 8, 512] x, uint8[256, 16, 16] w, float16[256, 16] scales) => (float16[1, 8, 128] y)
        <int32[1] last = {7}, int32 total = {8}> {
        packed = com.microsoft.MatMulNBits<K = 512, N = 256, bits = 4, block_size = 32>(x, w, scales)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(packed, , , , , last, total) }"""
    random = np.random.default_rng(0)
    x, w = random.standard_normal((1, 8, 512)).astype("e"), random.integers(0, 256, (256, 16, 16), np.uint8)
    save(tmp_path, text, x=x, w=w, scales=random.uniform(0.005, 0.01, (256, 16)).astype("e"))
    status, report = diff(tmp_path, "--backend", "python:planted_kernels", fault=fault)
    wrong = [node["op"] for node in report["model"]["nodes"] if node["standing"] == "wrong"]
    assert (status, wrong) == (1, [CONTRIB_FAULTS[fault][0]])


def test_a_provider_that_is_missing_is_not_replaced_by_another(tmp_path):
    Network("f32").save(tmp_path)
    status, error = diff(tmp_path, "--backend", "onnxruntime", "--set", "provider=Abacus")
    assert status == 2 and "Abacus" in error["error"]


def test_a_backend_that_calls_the_checker_is_given_types(tmp_path):
    save(tmp_path, "(float[4] x) => (float[4] y) { a = Neg(x) y = Relu(a) }", x=np.arange(-2, 2, dtype="f"))
    status, report = diff(tmp_path, "--backend", "python:onnxruntime.backend")
    assert (status, report["exact"] + report["bounded"]) == (0, 2)


def test_an_unknown_op_is_left_by_name_and_can_be_accepted(tmp_path):
    text = "(float[4] x) => (float[4] y) { a = Neg(x) b = ai.onnx.ml.Binarizer(a) y = Exp(b) }"
    save(tmp_path, text, x=np.arange(-2, 2, dtype="f"))
    status, report = diff(tmp_path, "--backend", "onnxruntime", "--write-expect", "known.txt")
    assert (status, [node["standing"] for node in report["model"]["nodes"]]) == (3, ["proved", "left", "proved"])
    assert [part["name"] for part in report["unchecked"]] == ["unknown-ai-onnx-ml-binarizer"]
    assert diff(tmp_path, "--backend", "onnxruntime", "--expect", "known.txt")[0] == 0


def test_lost_bits_are_measured_and_so_is_their_effect(tmp_path):
    _, report = diff_planted(tmp_path, "f32", "narrowed-activations")
    assert report["model"]["measurements"][0].startswith("f32 products keep 10 bits of their operands, at 1 of")
    assert 1e-6 < report["findings"][0]["effect"] < 1e-2
