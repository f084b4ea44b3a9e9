import importlib

import pytest

import tensorproof

ABS_FOR_NEG = """
import tensorproof.backend

def prepare(model):
    for node in model.graph.node:
        if node.op_type == "Neg":
            node.op_type = "Abs"
    return tensorproof.backend.prepare(model)
"""


def test_a_sound_backend_gives_its_report(tmp_path):
    report = tensorproof.check(tensorproof.backend, only=["*/Neg", "*/Abs"], cases=5, out=tmp_path)
    assert (len(report["properties"]), report["findings"]) == (2, [])


def test_a_finding_fails_the_test_unless_it_is_expected(tmp_path, monkeypatch):
    (tmp_path / "abs_for_neg.py").write_text(ABS_FOR_NEG)
    monkeypatch.syspath_prepend(tmp_path)
    backend = importlib.import_module("abs_for_neg")
    with pytest.raises(AssertionError, match="wrong-neg"):
        tensorproof.check(backend, only="*/Neg", cases=5, out=tmp_path)
    (tmp_path / "known.txt").write_text("wrong-* computes Abs\n")
    assert tensorproof.check(backend, only="*/Neg", cases=5, out=tmp_path, expect=tmp_path / "known.txt")["findings"]


def test_a_profile_may_be_a_dict(tmp_path):
    exact = {"function_ulps": 0, "absolute_ulps": 0, "flush_subnormals": False}
    with pytest.raises(AssertionError, match="wrong-sin"):
        tensorproof.check(only="*/Sin", cases=50, out=tmp_path, profile=exact)


def test_an_option_of_two_words_has_an_underscore(tmp_path):
    assert tensorproof.check(only="*/Neg", cases=5, one_sample=True, out=tmp_path)["cases"] == 5


def test_a_backend_that_cannot_start_is_an_error(tmp_path):
    with pytest.raises(tensorproof.Error, match="no_such_module"):
        tensorproof.check("python:no_such_module", out=tmp_path)


def test_a_backend_that_stops_working_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "fills_disk.py").write_text(f"""
import pathlib, tensorproof.backend

def prepare(model):
    with pathlib.Path({str(tmp_path / "disk")!r}).open("a") as disk:
        assert disk.tell() < 8, "no space left"
        disk.write(".")
    return tensorproof.backend.prepare(model)
""")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(tensorproof.Error, match="not checked: .*no space left"):
        tensorproof.check("python:fills_disk", only="*/Neg", cases=30, jobs=1, out=tmp_path)
