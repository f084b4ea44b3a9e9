"""tract, which loads models only from files."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tract

VERSION = tract.version()
ONNX = tract.onnx()


def load(model: bytes | str) -> Any:
    if isinstance(model, str):
        return ONNX.load(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model)
        return ONNX.load(path)


def fact(array: Any) -> str:
    """An array's type as tract writes it, such as `1,32,i64`."""
    element = "bool" if array.dtype.kind == "b" else f"{array.dtype.kind}{8 * array.itemsize}"
    return ",".join([*map(str, array.shape), element])


def prepare(model: bytes | str, settings: dict[str, str]) -> Callable[[dict[str, Any]], list[Any]]:
    @functools.cache
    def runnable(facts: tuple[str, ...]) -> Any:
        loaded = load(model)
        for position, text in enumerate(facts):
            loaded.set_input_fact(position, text)
        # The declared outputs may have symbols that the inputs no longer have.
        for position in range(loaded.output_count() if facts else 0):
            loaded.set_output_fact(position, None)
        return loaded.into_model().into_runnable()

    def run(feeds: dict[str, Any]) -> list[Any]:
        arrays = list(feeds.values())
        for array in arrays:
            if array.dtype.type.__module__ != "numpy":
                raise NotImplementedError(f"inputs of {array.dtype}")
        facts = tuple(map(fact, arrays)) if settings.get("shapes") == "fixed" else ()
        return [output.to_numpy() for output in runnable(facts).run(arrays)]

    return run
