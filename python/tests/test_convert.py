"""`convert` and `inspect` take any valid model, and no command writes over what it reads."""

import json
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper, parser
from onnx.backend.test.loader import load_model_tests

from tensorproof._native import main

X = np.arange(4, dtype=np.float32)


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs the command in an empty folder. It gives the JSON of a success, or else the error."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        actual = main(["tensorproof", *line.split(), "--json"])
        out, err = capfd.readouterr()
        assert actual == status, err
        return err if status else json.loads(out)

    return run


def content(message):
    """A message as plain data, in which an empty field is an absent one and tensors have one spelling."""
    if isinstance(message, onnx.TensorProto) and message.data_type != onnx.TensorProto.STRING:
        data = numpy_helper.to_array(message).tobytes()
        return message.name, message.data_type, list(message.dims), data, message.doc_string, message.metadata_props
    fields = {}
    for field, value in message.ListFields():
        if field.message_type:
            value = [content(item) for item in value] if field.is_repeated else content(value)
        if value not in ("", b""):
            fields[field.name] = sorted(value, key=repr) if field.name == "initializer" else value
    return fields


def annotated():
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "local" : 1, "com.microsoft" : 1], producer_name: "maker",
         producer_version: "2", domain: "org.example", model_version: 3, doc_string: "about",
         metadata_props: ["labels": "cat,dog", "author": "Zoe"]>
        net (float[4] x, float k) => (float[4] y, string[1] label)
        <float k = {2}, float[4] w = {1, 2, 3, 4}, string[1] names = {"cat"}, float[4] t> {
            t = local.Scale(x, k)
            u = Sum(t, w, sparse)
            y, places, counts = com.microsoft.Unique(u)
            label = Identity(names)
        }
        <domain: "local", opset_import: ["" : 21], doc_string: "scales"> Scale (a, b) => (c) { c = Mul(a, b) }
    """)
    values, where = numpy_helper.from_array(np.float32([7]), "sparse"), numpy_helper.from_array(np.array([1]))
    graph = model.graph
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, where, [4]))
    graph.node[1].attribute.append(helper.make_attribute("__private", b"\xff"))
    for part in (graph, graph.node[0], graph.input[0], graph.input[1], graph.initializer[1], graph.value_info[0]):
        part.doc_string = "a note"
        part.metadata_props.add(key="origin", value="line 7")
    graph.input[0].type.denotation = "TENSOR"
    graph.quantization_annotation.add(tensor_name="t")
    return model


@pytest.mark.parametrize("middle", ["onnx", "tpa"])
def test_a_model_keeps_all_that_it_says(command, middle):
    onnx.save(annotated(), "a.onnx")
    assert command(f"convert a.onnx b.{middle}")["left_out"] == []
    assert command(f"convert b.{middle} c.onnx")["left_out"] == []
    assert content(onnx.load("c.onnx")) == content(annotated())
    before, after = (onnxruntime.InferenceSession(name).run(None, {"x": X}) for name in ("a.onnx", "c.onnx"))
    np.testing.assert_equal(after, before)


@pytest.mark.parametrize("source", ["a.onnx", "a.tpa"])
def test_a_file_of_tensors_gets_the_weights_and_the_rest_is_named(command, source):
    onnx.save(annotated(), "a.onnx")
    command("convert a.onnx a.tpa")
    left_out = command(f"convert {source} w.npz")["left_out"]
    assert {name: array.tolist() for name, array in np.load("w.npz").items()} == {
        "k": 2,
        "w": [1, 2, 3, 4],
        "sparse": [0, 7, 0, 0],
    }
    assert {"tensor 'names' of string elements", "metadata 'main'"} <= set(left_out)
    assert ("the model's doc_string" if source == "a.onnx" else "graph 'main'") in left_out


def test_properties_pass_through_safetensors(command):
    onnx.save(annotated(), "a.onnx")
    command("convert a.onnx w.safetensors")
    assert command("convert w.safetensors b.onnx")["left_out"] == []
    assert {it.key: it.value for it in onnx.load("b.onnx").metadata_props} == {"labels": "cat,dog", "author": "Zoe"}


def test_inspect_names_what_cannot_be_run(command):
    onnx.save(annotated(), "a.onnx")
    facts = command("inspect a.onnx --nodes")
    assert facts["unknown_ops"] == ["Constant", "com.microsoft.Unique"]
    assert facts["optional_inputs"] == [{"name": "k", "type": "f32[]"}]
    assert facts["outputs"][1] == {"name": "label", "type": "string[1]"}
    assert "y, places, counts = com.microsoft.Unique(u)" in facts["graph"]
    refusal = command("run a.onnx --random", status=2)
    assert "unsupported ops: Constant of string[1] (node 'names'), com.microsoft.Unique (node 'y')" in refusal


def test_a_test_folder_that_we_cannot_run_is_unsupported(command, tmp_path):
    (tmp_path / "test/test_data_set_0").mkdir(parents=True)
    onnx.save(annotated(), "test/model.onnx")
    command("export --out good --format onnx --only arithmetic/Add --cases 1")
    command("replay good test")


def test_a_damaged_model_is_converted_or_refused(command, tmp_path):
    whole = annotated().SerializeToString()
    for position, byte in enumerate(whole):
        (tmp_path / "a.onnx").write_bytes(whole[:position] + bytes([byte ^ 1 << position % 8]) + whole[position + 1 :])
        if main(["tensorproof", "convert", "a.onnx", "b.tpa"]) != 2:
            assert main(["tensorproof", "convert", "b.tpa", "c.onnx"]) == 0, position


def test_every_node_test_survives_an_archive(command):
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        onnx.save(case.model, "a.onnx")
        command("convert a.onnx b.tpa")
        command("convert b.tpa c.onnx")
        assert repr(content(onnx.load("c.onnx"))) == repr(content(case.model)), case.name


def scaling(ir_version=10):
    return parser.parse_model(f"""<ir_version: {ir_version}, opset_import: ["" : 8]>
        g (float[4] x, float k) => (float[4] y) <float k = {{2}}> {{ y = Mul(x, k) }}""")


@pytest.mark.parametrize("model", ["m.onnx", "m.tpa"])
def test_a_default_can_be_fed_from_a_file(command, model):
    onnx.save(scaling(), "m.onnx")
    command("convert m.onnx m.tpa")
    np.save("x.npy", X)
    np.save("k.npy", np.float32(5))
    for inputs, factor in [("--input x.npy", 2), ("--input k.npy --input x.npy", 5)]:
        command(f"run {model} {inputs} --output y.npy")
        np.testing.assert_array_equal(np.load("y.npy"), X * factor)


def test_an_old_file_keeps_its_weights_listed_as_inputs(command):
    onnx.save(scaling(ir_version=3), "a.onnx")
    command("convert a.onnx b.tpa")
    command("convert b.tpa c.onnx")
    assert content(onnx.load("c.onnx")) == content(scaling(ir_version=3))
    assert command("inspect b.tpa")["optional_inputs"] == []


@pytest.mark.parametrize("line", ["run m.onnx --input x.npy --output", "convert m.onnx"])
@pytest.mark.parametrize("source", ["m.onnx", "weights.pb"])
@pytest.mark.parametrize("link", [None, "symlink_to", "hardlink_to"])
def test_no_command_writes_over_what_it_reads(command, tmp_path, line, source, link):
    model = scaling()
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.float32(2), "k"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.pb", size_threshold=0)
    np.save("x.npy", X)
    before = (tmp_path / source).read_bytes()
    if link:
        getattr(tmp_path / "link.npz", link)(source)
    assert "would replace the file being read" in command(f"{line} {'link.npz' if link else source}", status=2)
    assert (tmp_path / source).read_bytes() == before
