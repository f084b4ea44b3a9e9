"""The manual's Python examples, run as they are written."""

import functools
import re
from pathlib import Path

import onnx
from onnx import parser

import tensorproof

DOCS = Path(__file__).parents[2] / "docs"


def example(page):
    [code] = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    return code


def test_the_engine_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = "g (float[1, 3, 224, 224] image) => (float[1, 3, 1, 1] scores) { scores = GlobalAveragePool(image) }"
    onnx.save(parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}'), "resnet18.onnx")
    names = {}
    exec(example("engine.md"), names)  # noqa: S102 - it is the manual's own
    assert names["scores"].shape == (1, 3, 1, 1)


def test_the_page_on_testing_a_runtime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("known.txt").write_text("resize/* not yet ported\n")
    check = functools.partial(tensorproof.check, only="*/Neg")
    monkeypatch.setattr(tensorproof, "check", lambda *args, time, **options: check(*args, cases=time, **options))
    names = {"tensorproof": tensorproof, "my_runtime": tensorproof}
    exec(example("testing-a-runtime.md"), names)  # noqa: S102 - it is the manual's own
    names["test_my_runtime"]()
    assert Path("tensorproof-out/report.json").exists()
