"""`compare` on what onnxruntime's converter, quantisers and optimiser make, and on planted damage."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from conversions import (
    build,
    convolutional,
    four_bit,
    halved,
    optimised,
    quantised,
    renamed,
    transformer,
    with_attribute,
    with_constants,
)
from onnxruntime.quantization import QuantFormat, QuantType

import tensorproof
from tensorproof import compare

PLAIN, INPUTS = transformer()
FUSED, _ = transformer(fused=True)
IMAGES, IMAGE = convolutional()
names = pytest.mark.parametrize("rename", [lambda model: model, renamed], ids=["named", "renamed"])


def causes(report):
    return [(cause["node"].rstrip("'"), cause["kind"]) for cause in report["causes"]]


def command(folder, *words):
    words = [sys.executable, "-m", "tensorproof", *words]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)


def save(folder, before, after, inputs):
    onnx.save(before, folder / "before.onnx")
    onnx.save(after, folder / "after.onnx")
    np.savez(folder / "inputs.npz", **inputs)
    return "compare", "before.onnx", "after.onnx", "--input", "inputs.npz"


@names
@pytest.mark.parametrize(("size", "kind"), [(1000, "overflow"), (1e-5, "underflow")])
def test_f16_out_of_range_is_named_and_mended(rename, size, kind):
    model, inputs = transformer(size)
    report = compare(model, rename(halved(model)), inputs, min_snr=20)
    assert report["verdict"] == "damaged"
    assert ("H_SQUARES", kind) in causes(report)[: 1 if kind == "overflow" else None]
    assert not report["findings"]
    remedy = report["remedy"]
    assert all(name.startswith("H_") for name in remedy["node_block_list"])
    again = compare(model, halved(model, node_block_list=remedy["node_block_list"]), inputs)
    assert again["snr"] > 40
    assert again["snr"] == pytest.approx(remedy["snr"], abs=3)


def test_what_a_node_inherits_is_not_its_own():
    model, inputs = transformer(1000)
    nodes = {node["node"]: node for node in compare(model, halved(model), inputs)["nodes"]}
    assert nodes["H_SQUARES"]["own"] == -200
    assert nodes["H_VARIANCE"]["own"] is None
    assert nodes["Q"]["own"] > 60
    assert nodes["Q"]["so_far"] < 1


def test_a_masked_score_that_becomes_infinite_is_a_cause_only_if_it_matters():
    model = with_constants(PLAIN, wq=lambda w: w * 4)
    assert "overflow" not in dict(causes(compare(model, halved(model), INPUTS, min_snr=70))).values()
    # With every key masked, and every score far below zero, no finite one is left.
    model = with_constants(PLAIN, wq=lambda w: w * 0 + 0.1, wk=lambda w: w * 0 - 0.1, offset=np.ones_like)
    model = with_constants(model, lowest=lambda _: -65504)
    report = compare(model, halved(model), INPUTS | {"mask": INPUTS["mask"] * 0})
    assert causes(report)[0] == ("MASKED", "overflow")


def test_a_backend_may_hide_an_overflow():
    model = build("g (float[4] x) => (float[4] y) { square = Mul(x, x) y = Sqrt(square) }")
    report = compare(model, halved(model), {"x": np.float32([1, 2, 3, 300])}, backend="onnxruntime")
    assert (report["verdict"], report["runtime"].split()[0]) == ("passed", "onnxruntime")
    assert "hides damage" in report["notes"][0]


@pytest.mark.parametrize(
    "nest",
    [
        "y = If(yes) <then_branch = a () => (float[4] r) { BODY }, else_branch = b () => (float[4] r) { r = Neg(x) }>",
        "y = Loop(once, yes, x) <body = a (int64 i, bool c, float[4] v) => (bool d, float[4] r) { d = Not(c) BODY }>",
    ],
    ids=["if", "loop"],
)
def test_nodes_of_subgraphs_are_rounded_too(nest):
    body = nest.replace("BODY", "square = Mul(x, x) r = Sqrt(square)")
    model = build(f"g (float[4] x) => (float[4] y) {{ {body} }}", yes=True, once=np.int64(1))
    report = compare(model, halved(model), {"x": np.float32([1, 2, 3, 300])})
    assert causes(report) == [("square" if "If" in nest else "Y", "overflow")]


@names
def test_quantised_masked_scores_come_first_and_the_remedy_holds(rename):
    report = compare(PLAIN, rename(quantised(PLAIN, INPUTS)), INPUTS)
    assert report["verdict"] == "damaged"
    assert causes(report)[0] == ("masked_QuantizeLinear", "coarse")
    assert report["remedy"]["nodes_to_exclude"] == ["MASKED", "SHARES"]
    again = compare(PLAIN, quantised(PLAIN, INPUTS, nodes_to_exclude=["MASKED", "SHARES"]), INPUTS)
    assert again["verdict"] == "passed"
    assert again["snr"] == pytest.approx(report["remedy"]["snr"], abs=1)


@names
def test_a_range_that_is_too_small_is_clipping(rename):
    after = with_constants(quantised(IMAGES, IMAGE), sum_scale=lambda scale: scale / 8)
    report = compare(IMAGES, rename(after), IMAGE)
    assert causes(report)[0] == ("sum_QuantizeLinear", "clipping")
    assert not report["findings"]


QOPERATOR = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
QUANTISERS = {
    "dynamic": lambda model, **lists: quantised(model, weight_type=QuantType.QUInt8, **lists),
    "static": lambda model, **lists: quantised(model, IMAGE, **lists),
    "operators": lambda model, **lists: quantised(model, IMAGE, **QOPERATOR, **lists),
    "4 bits": four_bit,
}


@pytest.mark.parametrize("quantiser", QUANTISERS)
def test_an_outlying_weight_is_found_under_each_quantiser(quantiser):
    """The first row of `w3` is huge, and meets only zeros."""
    quantise, backend = QUANTISERS[quantiser], "onnxruntime" if quantiser == "operators" else None
    dead = np.arange(8) > 0
    model = with_constants(
        IMAGES,
        w3=lambda w: np.vstack([w[:1] * 0 + 100, w[1:]]),
        w2=lambda w: w * dead[:, None, None, None],
        offset=lambda offset: np.where(dead, offset, -9),
    )
    report = compare(model, renamed(quantise(model)), IMAGE, min_snr=15, backend=backend)
    node, kind = causes(report)[0]
    assert (report["verdict"], node[0], kind) == ("damaged", "Y", "coarse")
    assert report["remedy"]["nodes_to_exclude"] == ["Y"]
    again = compare(model, quantise(model, nodes_to_exclude=["Y"]), IMAGE, min_snr=15, backend=backend)
    assert again["verdict"] == "passed"
    assert min(again["snr"], 60) == pytest.approx(min(report["remedy"]["snr"], 60), abs=3)


def test_the_dynamic_quantiser_knows_a_gemm_by_another_name():
    weights = np.random.default_rng(0).standard_normal((16, 16))
    weights[0] = 1000
    model = build("g (float[4, 16] x) => (float[4, 16] y) { y = Gemm(x, w, b) }", w=weights, b=weights[1] / 8)
    inputs = {"x": np.float32(weights[1:5] * (np.arange(16) > 0))}
    excluded = compare(model, quantised(model), inputs)["remedy"]["nodes_to_exclude"]
    assert compare(model, quantised(model, nodes_to_exclude=excluded), inputs)["snr"] > 100


def test_a_normalisation_that_was_folded_before_quantising_is_no_other_function():
    folded = optimised(IMAGES, level="BASIC")
    report = compare(IMAGES, renamed(quantised(folded, IMAGE)), IMAGE)
    assert report["verdict"] == "passed"
    assert min(node["own"] for node in report["nodes"]) > 25


SOUND = {
    "f16": (PLAIN, halved(PLAIN), INPUTS),
    "f16 at the ends": (PLAIN, halved(PLAIN, keep_io_types=False), INPUTS),
    "fused": (PLAIN, FUSED, INPUTS),
    "spelled out": (FUSED, PLAIN, INPUTS),
    "spelled out in f16": (FUSED, halved(PLAIN), INPUTS),
    "optimised": (PLAIN, optimised(PLAIN), INPUTS),
    "folded normalisation": (IMAGES, optimised(IMAGES), IMAGE),
    "moved scale": (PLAIN, with_constants(PLAIN, wq=lambda w: w * 0.9, wk=lambda w: w / 0.9), INPUTS),
    "moved scale in f16": (PLAIN, halved(with_constants(PLAIN, wq=lambda w: w / 4, wk=lambda w: w * 4)), INPUTS),
    "folded scale": (PLAIN, with_constants(PLAIN, wq=lambda w: w / 32**0.5, root=np.ones_like), INPUTS),
    "milder mask": (PLAIN, with_constants(PLAIN, lowest=lambda _: -1e4), INPUTS),
}


@names
@pytest.mark.parametrize("conversion", SOUND)
def test_a_sound_conversion_passes(conversion, rename):
    before, after, inputs = SOUND[conversion]
    report = compare(before, rename(after), inputs)
    assert (report["verdict"], report["causes"], report["remedy"]) == ("passed", [], None)
    assert report["snr"] > 40


def nudged(weights):
    return weights + 1e-3 * (np.arange(weights.size) == 70).reshape(weights.shape)


PLANTED = {
    "transposed": ("K", with_constants(PLAIN, wk=np.transpose), "wk is transposed"),
    "transposed in f16": ("K", with_constants(halved(PLAIN), wk=np.transpose), "wk is transposed"),
    "one weight": ("V", with_constants(PLAIN, wv=nudged), "in 1 of 1024"),
    "epsilon": ("Y_PADDED", with_constants(PLAIN, y_epsilon=lambda _: 1e-10), "is 1e-10, and was 1e-12"),
    "axis": ("SHARES", with_attribute(PLAIN, "SHARES", axis=1), "axis is 1"),
    "fused epsilon": ("Y", with_attribute(FUSED, "Y", epsilon=1e-9), "epsilon is 1e-9"),
    "fused weights": ("MIXED", with_constants(FUSED, wqkv=lambda w: w.T.reshape(w.shape)), "12 nodes"),
    "fused scale": ("MIXED", with_attribute(FUSED, "MIXED", scale=0.177), "12 nodes"),
}


@pytest.mark.parametrize("damage", PLANTED)
def test_a_changed_function_is_proved(damage):
    node, after, detail = PLANTED[damage]
    report = compare(PLAIN, renamed(after), INPUTS, min_snr=-100)
    assert report["verdict"] == "damaged"
    assert causes(report) == [(node, "different-function")]
    assert report["causes"][0]["is_proved"]
    assert detail in report["causes"][0]["detail"]


@pytest.mark.parametrize("damage", ["transposed", "fused epsilon"])
def test_a_finding_is_small_and_reproduces(tmp_path, damage):
    done = command(tmp_path, *save(tmp_path, PLAIN, PLANTED[damage][1], INPUTS), "--json")
    [finding] = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["largest_tensor"] <= 4) == (1, True)
    again = command(tmp_path / "tensorproof-out/findings" / finding["name"], *shlex.split(finding["command"])[1:])
    assert (again.returncode, "a different function, proved" in again.stdout) == (1, True)


def test_a_change_that_cannot_be_proved_is_not_passed(tmp_path):
    after = with_constants(quantised(PLAIN), wk_quantized=np.transpose)
    done = command(tmp_path, *save(tmp_path, PLAIN, after, INPUTS), "--min-snr", "-20")
    assert done.returncode == 3
    assert re.search("not checked: .*K_quant", done.stdout)


def test_the_text_fits_a_screen_and_names_stay_text(tmp_path):
    after = quantised(PLAIN, INPUTS)
    for node in after.graph.node:
        node.name += "<script>\x1b"
    done = command(tmp_path, *save(tmp_path, PLAIN, after, INPUTS))
    assert (done.returncode, "\x1b" in done.stdout) == (1, False)
    assert len(done.stdout.splitlines()) <= 24
    page = (tmp_path / "tensorproof-out/compare.html").read_text(encoding="utf-8")
    assert ("<script" in page, "<polyline" in page, "masked_QuantizeLinear" in page) == (False, True, True)
    assert json.loads((tmp_path / "tensorproof-out/remedy.json").read_text()) == {
        "nodes_to_exclude": ["MASKED", "SHARES"]
    }


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ("g (float[2] z) => (float[2] y) { y = Neg(z) }", "only BEFORE has the input 'x'.*only AFTER .* 'z'"),
        ("g (float[3] x) => (float[3] y) { y = Neg(x) }", r"input 'x' is f32\[2\] in BEFORE and f32\[3\] in AFTER"),
        ("g (float[2] x) => (float[2] y, float[2] z) { y = Neg(x) z = Abs(x) }", "only AFTER has the output 'z'"),
        ("g (float[2] x) => (bool[2] y) { y = IsNaN(x) }", r"output 'y' is f32\[2\] in BEFORE and bool\[2\]"),
        ("g (float[2] x) => (float[2] y) { y = com.microsoft.Rfft(x) }", "Rfft.*name a backend"),
    ],
)
def test_models_that_cannot_be_compared_are_refused(after, message):
    with pytest.raises(tensorproof.Error, match=message):
        compare(build("g (float[2] x) => (float[2] y) { y = Neg(x) }"), build(after))


def test_an_output_of_another_shape_is_damage():
    text = "g (float[4] x) => (float[n] y) { kept = Greater(x, limit) y = Compress(x, kept) }"
    report = compare(build(text, limit=1.0), build(text, limit=2.0), {"x": np.float32([1, 2, 3, 4])})
    assert report["outputs"] == [{"name": "y", "snr": -200, "remark": "f32[3] in BEFORE and f32[2] in AFTER"}]
    assert causes(report) == [("KEPT", "different-function")]


def test_sequences_and_random_numbers_are_no_damage():
    model = build("""g (float[4, 8] x) => (float[4, 8] y) {
        noise = RandomNormalLike(x)
        noisy = Add(x, noise)
        rows = SplitToSequence(noisy)
        y = ConcatFromSequence<axis = 0>(rows)
    }""")
    assert compare(model, renamed(model))["snr"] == 200
    assert compare(model, model, backend="onnxruntime")["snr"] == 200


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, inputs = transformer(1000)
    onnx.save(model, "model.onnx")
    onnx.save(halved(model), "model-f16.onnx")
    np.savez("inputs.npz", **inputs)
    page = (Path(__file__).parents[2] / "docs/compare.md").read_text(encoding="utf-8")
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code, {})  # noqa: S102 - it is the manual's own
