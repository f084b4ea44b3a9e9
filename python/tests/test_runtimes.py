"""`check` and `diff` against runtimes in Python workers, sound and otherwise."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper

COMMAND = [sys.executable, "-m", "tensorproof"]
AWKWARD = "</pre><img src=x id=injected>\"\"\"'''\\{x}\nimport os"

# onnx.reference as a `python:` backend, with a line of mischief after each run of a model with a Neg.
MODULE = """
import os, time
import numpy as np
from onnx.reference import ReferenceEvaluator

class Prepared:
    def __init__(self, model):
        self.session = ReferenceEvaluator(model)
        self.is_triggered = any(node.op_type == "Neg" for node in model.graph.node)
        self.earlier = []

    def run(self, inputs):
        feeds = dict(zip(self.session.input_names, inputs))
        outputs = [np.array(output) for output in self.session.run(None, feeds)]
        if self.is_triggered:
            {mischief}
        self.earlier = outputs
        return outputs

prepare = Prepared
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORPROOF_PYTHON", sys.executable)


def mischievous(mischief):
    Path("mischievous.py").write_text(MODULE.format(mischief=mischief))
    return ["--backend", "python:mischievous"]


def tensorproof(*args):
    done = subprocess.run([*COMMAND, *args, "--json"], capture_output=True, text=True, check=False)
    return done.returncode, json.loads(done.stdout)


def check(*args, only="*/Neg", cases=30):
    return tensorproof("check", "--only", only, "--cases", str(cases), "--jobs", "1", *args)


def reproduce(finding):
    script = Path("tensorproof-out/findings", finding["name"], "reproduce.py")
    environment = {**os.environ, "PYTHONPATH": "."}
    return subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment, check=False)


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino", "tract", "onnx-reference"])
def test_each_runtime_passes_cases_and_its_scripts_reproduce_the_rest(runtime):
    _, report = check("--backend", runtime, only="*/Not")
    assert report["backend"] == runtime and report["version"]
    assert report["exact"] > 15
    assert all(reproduce(finding).returncode != 0 for finding in report["findings"])


def test_the_example_speaks_the_protocol():
    example = Path(__file__).parents[2] / "examples/exec_runtime.py"
    status, report = check("--backend", f"exec:'{sys.executable}' '{example}'")
    assert (status, report["backend"], report["cases"], report["exact"] + report["bounded"]) == (0, "example", 30, 30)


@pytest.mark.parametrize(
    ("mischief", "column"),
    [
        ("raise NotImplementedError", "unsupported"),
        ("raise RuntimeError('Neg is not supported')", "unsupported"),
        ("raise KeyError('Neg')", "refused"),
    ],
)
def test_lack_of_support_is_not_a_finding(mischief, column):
    status, report = check(*mischievous(mischief), only="*/{Neg,Not}")
    assert (status, report["findings"]) == (0, [])
    assert report[column] > 15


def test_chatter_is_not_a_finding():
    status, report = check(*mischievous("print('{}'); os.write(1, b'rubbish')"))
    assert (status, report["exact"] + report["bounded"]) == (0, 30)


@pytest.mark.parametrize(
    ("mischief", "words"),
    [
        ("outputs[0] = np.abs(outputs[0])", "but must be"),
        ("outputs[0] = outputs[0][None]", "but must be"),
        ("[array.fill(3) for array in inputs]", "modified its input"),
        ("[array.fill(3) for array in self.earlier]", "later run changed"),
    ],
)
def test_a_wrong_answer_has_a_script_that_fails_until_it_is_fixed(mischief, words):
    status, report = check(*mischievous(mischief))
    (finding,) = report["findings"]
    assert status == 1 and finding["kind"] == "wrong" and words in finding["message"]
    assert "AssertionError" in reproduce(finding).stderr
    mischievous("pass")
    assert reproduce(finding).returncode == 0


def test_a_crash_is_a_verdict():
    _, report = check(*mischievous("os._exit(9)"), only="*/{Neg,Not}", cases=2)
    assert [finding["name"] for finding in report["findings"]] == ["crashed-neg"]
    assert report["exact"] == 2


def test_a_missing_package_names_the_install_command():
    Path("openvino.py").write_text("raise ModuleNotFoundError('absent', name='openvino')")
    status, report = check("--backend", "openvino")
    assert status == 2 and "pip install openvino" in report["error"]


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_hung_worker_dies_with_its_parent():
    backend = mischievous("os.mkdir(f'pid-{os.getpid()}'); time.sleep(600)")
    parent = subprocess.Popen([*COMMAND, "check", *backend, "--only", "*/Neg", "--jobs", "1", "--timeout", "99"])
    wait_until(lambda: list(Path().glob("pid-*")))
    parent.kill()
    parent.wait()
    (marker,) = Path().glob("pid-*")
    wait_until(lambda: not is_running(marker.name.removeprefix("pid-")))


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_an_interrupted_campaign_keeps_what_it_found():
    backend = mischievous("outputs[0] = outputs[0][None]; print(end='.', file=open('runs', 'a'))")
    command = [*COMMAND, "check", *backend, "--only", "*/Neg", "--jobs", "1", "--time", "600"]
    parent = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    wait_until(lambda: Path("runs").exists() and Path("runs").stat().st_size > 100)
    parent.send_signal(signal.SIGINT)
    assert parent.wait() == 1
    assert json.loads(Path("tensorproof-out/report.json").read_text())["interrupted"]
    assert list(Path("tensorproof-out/findings").glob("*/model.onnx"))


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_an_interrupted_campaign_with_no_finding_is_incomplete():
    backend = mischievous("open('runs', 'a').close()")
    command = [*COMMAND, "check", *backend, "--only", "*/Neg", "--jobs", "1", "--time", "600"]
    parent = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    wait_until(Path("runs").exists)
    parent.terminate()
    assert "not checked: interrupted" in parent.communicate()[0] and parent.returncode == 3


def test_a_worker_that_runs_out_of_memory_is_restarted():
    leak = "os.used = getattr(os, 'used', 0) + 1; assert os.used < 15, 'out of memory'"
    status, report = check(*mischievous(leak))
    assert (status, report["refused"], report["exact"] + report["bounded"]) == (0, 0, 30)
    assert report["restarts"] > 0


def test_a_script_that_would_pass_is_not_saved():
    only_in_the_worker = "outputs[0] = outputs[0][None] if __import__('sys').argv == ['-c'] else outputs[0]"
    _, report = check(*mischievous(only_in_the_worker), cases=2)
    (finding,) = report["findings"]
    assert any("no script" in remark for remark in finding["remarks"])
    assert not list(Path().rglob("reproduce.py"))


def diff_a_model_with_awkward_names():
    nodes = [helper.make_node("Exp", ["x"], [AWKWARD]), helper.make_node("Neg", [AWKWARD], ["y"], name=AWKWARD)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "xy")
    graph = helper.make_graph(nodes, "awkward", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), "model.onnx")
    (finding,) = tensorproof("diff", "model.onnx", *mischievous("outputs[-1] *= 1.001"))[1]["findings"]
    return finding


def test_diff_finds_a_fault_that_spares_the_first_run():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[4] x) => (float[4] y) { y = Neg(x) }'
    )
    onnx.save(model, "model.onnx")
    status, report = tensorproof("diff", "model.onnx", *mischievous("outputs[0] += len(self.earlier)"))
    assert (status, [node["standing"] for node in report["model"]["nodes"]]) == (1, ["wrong"])


def test_names_stay_text_in_the_script():
    finding = diff_a_model_with_awkward_names()
    assert finding["properties"] == [AWKWARD]
    assert "AssertionError" in reproduce(finding).stderr


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.skipif("TENSORPROOF_BROWSER" not in os.environ, reason="set TENSORPROOF_BROWSER to a Chromium")
def test_the_report_in_a_browser(tmp_path):
    diff_a_model_with_awkward_names()
    report = Path("tensorproof-out/report.html").resolve()
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}/profile"]
    command = [os.environ["TENSORPROOF_BROWSER"], *flags, "--dump-dom", report.as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert {"table", "svg", "rect", "circle", "details"} <= set(page.tags)
    assert not {"img", "script", "link"} & set(page.tags)
    assert AWKWARD in page.text and "wrong-neg" in page.text
    assert not re.search(r"https?://|url\(", report.read_text())
