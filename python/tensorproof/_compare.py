"""`tensorproof compare` as a function."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorproof._command import run
from tensorproof.errors import Error


def compare(before: Any, after: Any, input: Any = None, **options: Any) -> dict[str, Any]:
    """Says where a conversion damaged a model, and returns what `compare --json` prints.

    The report's `verdict` is `"passed"`, `"damaged"` or `"incomplete"`. Raises `tensorproof.Error` if the two
    models cannot be compared.

    Each model is a path, bytes or an `onnx.ModelProto`. `input` is a path, or arrays by name. Each keyword is an
    option of the command, such as `min_snr=20` or `backend="onnxruntime"`. Files are kept only if `out` is given.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if isinstance(input, Mapping):
            import numpy as np  # here, since the command starts faster without it

            np.savez(folder / "inputs.npz", **input)
            input = folder / "inputs.npz"
        paths = _as_file(before, folder / "before.onnx"), _as_file(after, folder / "after.onnx")
        done = run("compare", {"input": input, "out": folder / "out", **options}, *paths)
    report: dict[str, Any] = json.loads(done.stdout)
    if "error" in report:
        raise Error(report["error"])
    return report


def _as_file(model: Any, path: Path) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    path.write_bytes(model.SerializeToString() if hasattr(model, "SerializeToString") else model)
    return str(path)
