"""tract, which loads models only from files."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tract

VERSION = tract.version()
ONNX = tract.onnx()


def prepare(model: bytes, settings: dict[str, str]) -> Callable[[dict[str, Any]], list[Any]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model)
        loaded = ONNX.load(path)
    runnable = loaded.into_model().into_runnable()

    def run(feeds: dict[str, Any]) -> list[Any]:
        for array in feeds.values():
            if array.dtype.type.__module__ != "numpy":
                raise NotImplementedError(f"inputs of {array.dtype}")
        return [output.to_numpy() for output in runnable.run(list(feeds.values()))]

    return run
