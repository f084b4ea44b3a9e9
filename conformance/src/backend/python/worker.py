"""Serves tensorproof's protocol for one runtime: `worker.py NAME PACKAGES ADAPTER_SOURCE`."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import math
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Run = Callable[[dict[str, NDArray[Any]]], list[Any]]
    Prepare = Callable[[bytes | str, dict[str, str]], Run]

# How runtimes word an error for what they lack.
LACKING = re.compile(
    r"unsupported|unimplemented|not.?implemented|no implementation|could not find an implementation"
    r"|(not|n't|no) (yet |currently |be )?support|only support|supports? only|supported only"
    r"|only .{1,80} (is|are) supported|no conversion rule",
    re.IGNORECASE,
)


class WrongError(Exception):
    """The runtime misbehaved in a way that only this side of the pipe can see: a symptom, and a message."""


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    with contextlib.suppress(TypeError):
        return np.dtype(name)
    # ml_dtypes teaches NumPy the narrow types. It is slow to import, so it waits until one is met.
    try:
        importlib.import_module("ml_dtypes")
    except ImportError:
        raise NotImplementedError(f"{name} needs ml_dtypes") from None
    return np.dtype(name)


@functools.cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """NumPy works a name out afresh each time, which takes longer than a small model's run."""
    return dtype.name


def read_feeds(request: dict[str, Any], data: memoryview) -> list[dict[str, NDArray[Any]]]:
    runs = []
    for layouts in request["runs"]:
        feeds = {}
        for name, layout in zip(request["inputs"], layouts, strict=True):
            dtype = dtype_named(layout["dtype"])
            size = dtype.itemsize * math.prod(layout["shape"])
            feeds[name] = np.frombuffer(data[:size], dtype).reshape(layout["shape"]).copy()
            data = data[size:]
        runs.append(feeds)
    return runs


def snapshot(values: Any) -> list[tuple[str, tuple[int, ...], bytes]]:
    for value in values:
        # NumPy would take a sequence of tensors for one tensor.
        if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
            raise WrongError("not-a-tensor", "it returned a sequence where a tensor is due")
    arrays = [np.asarray(value) for value in values]
    for array in arrays:
        if array.dtype.kind in "OSUc":
            raise WrongError("not-a-tensor", f"it returned {array!r:.80} where a tensor of numbers is due")
    return [(dtype_name(array.dtype), array.shape, array.tobytes()) for array in arrays]


def answer(prepare: Prepare, request: dict[str, Any], payload: bytes) -> tuple[Any, bytes]:
    """Runs a request. The runtime must leave alone both its inputs and the outputs that it has returned."""
    runs = read_feeds(request, memoryview(payload)[request["model"] :])
    run = prepare(request.get("path") or payload[: request["model"]], request["settings"])
    held, results = [], []
    for feeds in runs:
        fed = [array.tobytes() for array in feeds.values()]
        held.append(list(run(dict(feeds))))
        results.append(snapshot(held[-1]))
        for (name, array), before in zip(feeds.items(), fed, strict=True):
            if array.tobytes() != before:
                raise WrongError("modifies-input", f"it modified its input '{name}'")
    for number, (outputs, result) in enumerate(zip(held[:-1], results, strict=False), 1):
        if snapshot(outputs) != result:
            raise WrongError("changes-earlier-output", f"a later run changed the outputs of run {number}")
    layouts = [[{"dtype": dtype, "shape": shape} for dtype, shape, _ in run] for run in results]
    return {"runs": layouts}, b"".join(data for run in results for _, _, data in run)


def complaint(error: BaseException) -> dict[str, str]:
    if isinstance(error, WrongError):
        return {"error": "wrong", "symptom": error.args[0], "message": error.args[1]}
    message = f"{type(error).__name__}: {error}"
    if not isinstance(error, Exception):
        kind = "crashed"
    elif isinstance(error, NotImplementedError) or LACKING.search(message):
        kind = "unsupported"
    else:
        kind = "refused"
    return {"error": kind, "message": message[:2000].encode(errors="replace").decode()}


def send(header: dict[str, Any], payload: bytes = b"") -> None:
    replies.write(json.dumps({**header, "bytes": len(payload)}).encode() + b"\n")
    replies.write(payload)
    replies.flush()


if __name__ == "__main__":
    name, packages, source = sys.argv[1:]
    del sys.argv[1:]
    # The pipes move out of reach of whatever the runtime prints or reads.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    warnings.simplefilter("ignore")
    adapter: dict[str, Any] = {}
    try:
        exec(compile(source, f"<{name}>", "exec"), adapter)  # noqa: S102 - it is tensorproof's own
        import numpy as np  # here, so that its absence is reported like the runtime's
    except Exception as error:  # noqa: BLE001 - an import may raise anything
        reason = f"{type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            install = f"install it with `{sys.executable} -m pip install {packages}`"
            ours = not name.startswith("python:") or error.name in ("onnx", "numpy")
            reason += f"; {install if ours else 'put it in this folder or on PYTHONPATH'}"
        send({"error": "refused", "message": reason})
        sys.exit()

    abilities = {"files": True, "contrib_ops": adapter.get("CONTRIB_OPS", False)}
    declared = {key.lower(): adapter[key] for key in ("VERSION", "PROFILE", "KNOBS", "PASSES") if key in adapter}
    send({"name": name, **declared, **abilities})
    while line := requests.readline():
        request = json.loads(line)
        payload = requests.read(request["bytes"])
        try:
            reply = answer(adapter["prepare"], request, payload)
        except BaseException as error:  # noqa: BLE001 - whatever it raises is its verdict
            reply = complaint(error), b""
        send(*reply)
