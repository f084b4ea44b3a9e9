"""`check_kernel` and `assert_allowed` with ONNX models and NumPy, which need no PyTorch."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx.parser
import pytest

import tensorproof
from tensorproof import WrongResult, _native, assert_allowed, check_kernel

F16, F32, BF16 = np.float16, np.float32, ml_dtypes.bfloat16


@pytest.fixture(autouse=True)
def failures(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPROOF_FAILURES", str(tmp_path))


def model(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 23]> graph {signature} {{ {body} }}')


def randn(dtype, *shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


MATMUL = model("(float16[M,K] a, float16[K,N] b) => (float16[M,N] c)", "c = MatMul(a, b)")
SOFTMAX = model("(float16[M,N] x) => (float16[M,N] y)", "y = Softmax(x)")
ATTENTION = model(
    "(bfloat16[M,D] q, bfloat16[N,D] k, bfloat16[N,D] v) => (bfloat16[M,D] y)",
    "t = Transpose(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)",
)


def matmul(a, b, parts=F32):
    blocks = (a[:, k : k + 256].astype(F32) @ b[k : k + 256].astype(F32) for k in range(0, len(b), 256))
    with np.errstate(over="ignore"):
        return sum(block.astype(parts).astype(F32) for block in blocks).astype(a.dtype)


def softmax(x, floor=-np.inf):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype(F32) - np.maximum(x.astype(F32).max(-1, keepdims=True), floor))
        return (powers / powers.sum(-1, keepdims=True)).astype(x.dtype)


def test_a_right_kernel_passes_at_other_sizes_and_with_its_strides():
    a, b = randn(F16, (4, 300), (6, 300))

    def kernel(a, b):
        assert b.flags.f_contiguous
        return matmul(a, b)

    report = check_kernel(kernel, MATMUL, a, b.T, vary=("_ k", "k _"), time=600)
    assert len(report.probes) > 100 and not report.not_run and report.pinned > report.judged * 0.9
    with pytest.raises(WrongResult, match="With k=301"):
        check_kernel(lambda a, b: matmul(a[:, :300], b[:300]), MATMUL, a, b.T, vary=("_ k", "k _"), time=600)


def test_a_fault_names_its_probe_and_saves_inputs_that_show_it():
    with pytest.raises(WrongResult, match="all-negative rows") as raised:
        check_kernel(lambda x: softmax(x, 0), SOFTMAX, *randn(F16, (4, 200)), time=600)
    assert raised.value.path.stat().st_size > 1600
    with pytest.raises(WrongResult):
        assert_allowed(softmax(*raised.value.inputs, 0), SOFTMAX, *raised.value.inputs)
    assert_allowed(softmax(*raised.value.inputs), SOFTMAX, *raised.value.inputs)


def test_a_fault_names_its_place():
    a, b = randn(F16, (4, 64), (64, 4104))
    c = matmul(a, b)
    c[:, -8:] = 0
    with pytest.raises(WrongResult, match="the last 8 of 4,104 columns"):
        assert_allowed(c, MATMUL, a, b)


def test_the_liberty_that_is_named_allows_the_kernel():
    example = randn(F16, (4, 1024), (1024, 8))
    with pytest.raises(WrongResult) as raised:
        check_kernel(lambda a, b: matmul(a, b, F16), MATMUL, *example, time=600)
    assert raised.value.liberty == "narrow_partial_sums=1"
    check_kernel(lambda a, b: matmul(a, b, F16), MATMUL, *example, profile=raised.value.liberty, time=600)
    with pytest.raises(WrongResult, match="No named liberty"):
        check_kernel(lambda a, b: matmul(a[:, :-1], b[:-1]), MATMUL, *example, time=600)


def test_overwritten_inputs_and_stale_or_varying_results_are_noticed():
    (x,), calls = randn(F16, (4, 50)), []

    def overwriting(x):
        x[...] = softmax(x)
        return x

    def unsteady(given):
        calls.append(given.tobytes() == x.tobytes())
        return softmax(given) * F16(1.5 if calls[-1] and len(calls) > 1 else 1)

    for kernel, complaint in (overwriting, "overwrote"), (lambda _: softmax(x), "stale"), (unsteady, "varies"):
        with pytest.raises(WrongResult, match=complaint):
            check_kernel(kernel, SOFTMAX, x, time=600)


def test_attention_over_4096_keys_is_not_vacuous():
    q, k, v = randn(BF16, (4, 16), (4096, 16), (4096, 16))
    q = (q / 4).astype(BF16)
    y = softmax(q.astype(F32) @ k.astype(F32).T).astype(BF16).astype(F32) @ v.astype(F32)
    assert_allowed(y.astype(BF16), ATTENTION, q, k, v)
    with pytest.raises(WrongResult):
        assert_allowed(np.zeros_like(q), ATTENTION, q, k, v)


def test_too_little_evidence_is_an_error():
    a, b = randn(F16, (4, 4096), (4096, 8))
    with pytest.raises(tensorproof.Error, match="nearly anything"):
        assert_allowed(matmul(a, b, F16), MATMUL, a, b, profile={"wide_accumulator": False})
    with pytest.raises(tensorproof.Error, match="only 1 probes"):
        check_kernel(matmul, MATMUL, a, b, time=1e-6)
    with pytest.raises(tensorproof.Error, match="no input can be varied"):
        check_kernel(matmul, MATMUL, a, b, keep=["a", 1])


def test_bad_arguments_are_refused():
    (x,) = randn(F16, (2, 3))
    for options in {"profile": "h1000"}, {"time": 0}, {"keep": ["y"]}, {"vary": ["n"]}, {"sizes": {"n": [1]}}:
        with pytest.raises(tensorproof.InvalidError):
            check_kernel(softmax, SOFTMAX, x, **options)
    with pytest.raises(WrongResult, match=r"is f32\[2,3\], but the reference's is f16"):
        assert_allowed(softmax(x).astype(F32), SOFTMAX, x)
    with pytest.raises(ZeroDivisionError):
        check_kernel(lambda x: 1 // 0, SOFTMAX, x)


def test_a_trace_follows_views_and_writes():
    def place(storage, shape, strides, offset=0):
        return {"storage": storage, "dtype": "float32", "shape": shape, "strides": strides, "offset": offset}

    # x[:, 1] += x[:, 2]; x.T @ x
    x, second, third = place(1, [2, 3], [3, 1]), place(1, [2], [3], 1), place(1, [2], [3], 2)
    product, factors = place(2, [3, 3], [3, 1]), {"self": {"tensor": place(1, [3, 2], [1, 3])}, "mat2": {"tensor": x}}
    calls = [
        {"op": "add", "args": {"self": {"tensor": second}, "other": {"tensor": third}}, "results": [second]},
        {"op": "mm", "args": factors, "results": [product]},
    ]
    reference = _native.Reference.from_trace(json.dumps({"inputs": [x], "calls": calls, "outputs": [product]}), [])
    before, after = np.array([[1, 2, 3], [4, 5, 6]], F32), np.array([[1, 5, 3], [4, 11, 6]], F32)
    guide = (lambda _: None,) * 2
    assert "report" in reference.assert_allowed([after.T @ after], guide, [before], "")
    assert "report" not in reference.assert_allowed([before.T @ before], guide, [before], "")


ROWS = model(
    "(float[N,1,K] a, float[N,K,1] b, float[N,1,1] c) => (float[N,1,1] d)",
    "x = Cast<to=1>(a) y = Cast<to=1>(b) p = MatMul(x, y) d = Add(p, c)",
)


def judge_rows(d, a, b, c, profile):
    rows = onnx.ModelProto()
    rows.CopyFrom(ROWS)
    for factor in rows.graph.input[:2]:
        factor.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(a.dtype)
    assert_allowed(d.reshape(-1, 1, 1), rows, a[:, None], b[:, :, None], c.reshape(-1, 1, 1), profile=profile)


@pytest.mark.parametrize(
    "profile, milder, dtype, bits, block",
    [("v100", "a100", F16, 23, 4), ("a100", "h100", F16, 24, 8), ("h100", "b200", ml_dtypes.float8_e5m2, 13, 32)],
)
def test_a_profile_allows_its_worst_case_and_a_milder_one_does_not(profile, milder, dtype, bits, block):
    # Each product falls just short of the last bit that is kept beside the accumulator's 1.
    a = np.full((1, 32 * block), 1.25 * 2.0**-12, dtype)
    b = np.full_like(a, 1.5 * 2.0 ** (11 - bits))
    if profile == "a100":
        # Or it keeps one bit, of which a block then loses one.
        a[:, ::block] *= F16(2)
    one = np.ones(1, F32)
    judge_rows(one, a, b, one, profile)
    with pytest.raises(WrongResult):
        judge_rows(one, a, b, one, milder)


def test_tf32_is_a_profile_of_its_own():
    a, b = randn(F32, (50, 4), (50, 4))
    cut_a, cut_b = ((it.view(np.int32) & -8192).view(F32) for it in (a, b))
    judge_rows((cut_a * cut_b).sum(-1), a, b, np.zeros(50, F32), "tf32")
    with pytest.raises(WrongResult, match="'tf32' would allow"):
        judge_rows((cut_a * cut_b).sum(-1), a, b, np.zeros(50, F32), "h100")


def test_commands_take_an_accelerator(tmp_path):
    command = [sys.executable, "-m", "tensorproof", "export", "--out", tmp_path, "--only", "*/MatMul", "--cases", "1"]
    subprocess.run([*command, "--profile", "h100"], check=True)
    assert '"float8_sum_bits":13' in "".join(next(tmp_path.rglob("*MatMul*.json")).read_text().split())


RECORDED = Path(os.environ.get("GRAPHCORE_DATA", "missing")) / "tensor-cores" / "recorded.safetensors"
# Some error of each set is rejected once it is so many times as large. docs/oracle.md gives these.
FACTORS = {
    "v100/fp16": 5,
    "a100/tf32": 5,
    "a100/fp16": 8,
    "a100/bf16": 8,
    "h100/tf32": 4,
    "h100/fp16": 12,
    "h100/bf16": 14,
    "h100/e4m3": 37,
    "h100/e5m2": 37,
    "ada/e4m3": 20,
    "b200/bf16": 16,
    "b200/e4m3": 58,
}


@pytest.mark.skipif(not RECORDED.exists(), reason="needs Khattak and Mikaitis's recorded results")
@pytest.mark.parametrize("name", FACTORS)
def test_results_of_real_tensor_cores_are_allowed(name):
    data = RECORDED.read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    dtypes = {
        "F32": F32,
        "F16": F16,
        "BF16": BF16,
        "F8_E4M3": ml_dtypes.float8_e4m3fn,
        "F8_E5M2": ml_dtypes.float8_e5m2,
    }
    entries = (json.loads(data[8:start])[f"{name}/{part}"] for part in "abcd")
    a, b, c, d = (
        np.frombuffer(data[start:][slice(*it["data_offsets"])], dtypes[it["dtype"]]).reshape(2000, -1) for it in entries
    )
    profile = name.split("/")[0].replace("ada", "h100")
    judge_rows(d, a, b, c, profile)
    exact = (a.astype(float) * b.astype(float)).sum(-1, keepdims=True) + c
    with pytest.raises(WrongResult):
        judge_rows((exact + (d - exact) * FACTORS[name]).astype(F32), a, b, c, profile)
