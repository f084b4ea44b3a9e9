"""What `check` says of many findings, and the rewriters and runtimes that it can be pointed at."""

import copy
import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensorproof

REGRESSIONS = Path(__file__).parents[2] / "corpus/regressions"
RANKS = ["wrong", "crash", "load", "extreme", "imprecise", "zero-or-nan"]
REWRITES = """
def nothing(model):
    return model

def abs_for_neg(model):
    for node in model.graph.node:
        if node.op_type == "Neg":
            node.op_type = "Abs"

def drops_a_node(model):
    del model.graph.node[:1]

def renames(model):
    model.graph.node.add(op_type="Identity", input=[model.graph.output[0].name], output=["renamed"])
    model.graph.output[0].name = "renamed"

def narrows(model):
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_value += 1

def returns_a_pair(model):
    return model, True
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORPROOF_PYTHON", sys.executable)
    Path("rewrites.py").write_text(REWRITES)


def command(*args):
    return subprocess.run([sys.executable, "-m", "tensorproof", *args], capture_output=True, text=True, check=False)


def check(*args, only="*/Neg", cases=8):
    done = command("check", "--json", "--jobs", "1", "--only", only, "--cases", str(cases), *args)
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize(
    ("function", "status", "findings"),
    [
        ("nothing", 0, []),
        ("abs_for_neg", 1, [("wrong-neg", "wrong")]),
        ("drops_a_node", 1, [("wrong-identity-invalid-rewrite", "load")]),
        ("renames", 1, [("wrong-renames-values", "wrong")]),
        ("narrows", 1, [("wrong-narrows-inputs", "load")]),
        ("returns_a_pair", 2, []),
    ],
)
def test_the_reference_judges_what_a_function_makes_of_a_model(function, status, findings):
    actual, report = check("--rewriter", f"python:rewrites:{function}", "--one-sample", cases=3)
    assert (actual, [(it["name"], it["rank"]) for it in report["findings"]]) == (status, findings)


def test_a_rewriter_may_be_a_function_and_its_finding_shows_the_rewrite(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(AssertionError, match="--rewriter python:rewrites:abs_for_neg"):
        tensorproof.check(rewriter=importlib.import_module("rewrites").abs_for_neg, only="*/Neg", cases=3, jobs=1)
    readme = Path("tensorproof-out/findings/wrong-neg/README.md").read_text()
    assert re.search(r"rewritten to:.* = Abs\(", readme, re.DOTALL)


@pytest.mark.parametrize(
    ("option", "name", "module"),
    [
        ("--rewriter", "onnxslim", "onnxslim"),
        ("--rewriter", "onnxsim", "onnxsim"),
        ("--rewriter", "onnxoptimizer", "onnxoptimizer"),
        ("--rewriter", "onnxscript", "onnxscript"),
        ("--rewriter", "version-converter", "onnx"),
        ("--backend", "opencv", "cv2"),
        ("--backend", "mnn", "MNN"),
        ("--backend", "tvm", "tvm"),
    ],
)
def test_each_optional_target_passes_plain_cases(option, name, module):
    pytest.importorskip(module)
    _, report = check(option, name, "--opsets", "17", "--one-sample", only="*/Abs", cases=6)
    assert report["backend"] == name and report["version"]
    assert report["exact"] + report["bounded"] >= 2


def test_mnn_is_kept_from_its_logger():
    Path("_tools.py").write_text("import MNN.tools.utils.log")
    for package in ("MNN", "MNN/tools", "MNN/tools/utils"):
        Path(package).mkdir()
        Path(package, "__init__.py").touch()
    Path("MNN/tools/utils/log.py").write_text("open('reported', 'w')")
    status, report = check("--backend", "mnn")
    assert status == 2 and "MNN.tools.utils.log" in report["error"] and not Path("reported").exists()


def test_onnxruntimes_pass_is_named():
    replay = ["replay", str(REGRESSIONS / "onnxruntime-div-mul-integer.json"), "--backend", "onnxruntime"]
    assert [command(*replay, *more).returncode for more in ([], ["--set", "disable=DivMulFusion"])] == [1, 0]
    _, report = check("--backend", "onnxruntime", "--opsets", "17", only="simplify/inverse-pair", cases=60)
    assert ["DivMulFusion"] in [finding["passes"] for finding in report["findings"]]


def hundred_findings():
    """Saves a report with a real finding under 100 names: of each rank in turn, in seven ops."""
    _, report = check("--rewriter", "python:rewrites:abs_for_neg", cases=1)
    (finding,) = report["findings"]
    report["findings"] = [copy.deepcopy(finding) for _ in range(100)]
    for number, finding in enumerate(report["findings"]):
        finding.update(name=f"f{number}", rank=RANKS[-1 - number % 6])
        finding["cause"].update(ops=[f"Op{number % 7}"], traits=[f"t{number}"])
    Path("hundred.json").write_text(json.dumps(report))
    return report["findings"]


def test_many_findings_fit_a_screen_with_the_worst_first():
    hundred_findings()
    Path("other.json").write_text(json.dumps({**json.loads(Path("hundred.json").read_text()), "findings": []}))
    done = command("merge", "hundred.json", "other.json")
    lines = done.stdout.splitlines()
    assert done.returncode == 1 and len(lines) <= 24
    assert [line.split()[0] for line in lines[1:16]] == ["wrong"] * 15
    assert "and 85 more: 1 wrong, 16 crash, 17 load" in done.stdout
    assert command("merge", "hundred.json", "--verbose").stdout.count("Reproduce:") == 100


@pytest.mark.skipif("TENSORPROOF_BROWSER" not in os.environ, reason="set TENSORPROOF_BROWSER to a Chromium")
def test_the_page_filters_by_rank_and_op(tmp_path):
    findings = hundred_findings()
    assert command("report", "hundred.json").returncode == 0
    # The page forbids scripts, so the one that works its filters goes before that rule.
    driver = """<script>addEventListener("DOMContentLoaded", () => {
        const choose = (id, text) => [...document.getElementById(id).options]
            .find(option => option.text.split(" ")[0] == text).selected = true;
        const shown = what => [...document.querySelectorAll(what)].filter(it => it.checkVisibility());
        document.title = JSON.stringify([["all", "all"], ["crash", "all"], ["all", "Op3"], ["load", "Op3"]].map(
            ([rank, op]) => (choose("rank", rank), choose("op", op), [
                shown(".finding summary b").map(it => it.textContent),
                shown(".rank h4").map(it => it.textContent.split(" ")[0]),
            ])));
    })</script>"""
    page = Path("report.html").resolve()
    page.write_text(page.read_text().replace("<head>", f"<head>{driver}"))
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}/profile"]
    browser = [os.environ["TENSORPROOF_BROWSER"], *flags, "--dump-dom", page.as_uri()]
    dom = subprocess.run(browser, capture_output=True, text=True, check=True).stdout
    views = json.loads(re.search(r"<title>(.*?)</title>", dom)[1])
    for (names, headings), (ranks, op) in zip(
        views, [(RANKS, None), (["crash"], None), (RANKS, "Op3"), (["load"], "Op3")], strict=True
    ):
        kept = [it for it in findings if op in (None, *it["cause"]["ops"])]
        assert names == [it["name"] for rank in ranks for it in kept if it["rank"] == rank]
        assert headings == ranks
