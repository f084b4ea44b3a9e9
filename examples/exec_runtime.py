"""A runtime that speaks tensorproof's protocol, with onnx.reference standing in for your own.

tensorproof check --backend 'exec:python3 examples/exec_runtime.py' --only 'arithmetic/Add'
"""

import json
import math
import sys
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator


def send(header: dict[str, Any], payload: bytes = b"") -> None:
    line = json.dumps({**header, "bytes": len(payload)})
    sys.stdout.buffer.write(line.encode() + b"\n" + payload)
    sys.stdout.buffer.flush()


def read_tensor(layout: dict[str, Any]) -> Any:
    dtype = np.dtype(layout["dtype"])
    data = sys.stdin.buffer.read(dtype.itemsize * math.prod(layout["shape"]))
    return np.frombuffer(data, dtype).reshape(layout["shape"])


send({"name": "example", "version": "1.0"})
while line := sys.stdin.buffer.readline():
    request = json.loads(line)
    model = sys.stdin.buffer.read(request["model"])
    runs = [dict(zip(request["inputs"], map(read_tensor, run), strict=True)) for run in request["runs"]]
    try:
        session = ReferenceEvaluator(onnx.load_from_string(model))
        results = [[np.asarray(output) for output in session.run(None, feeds)] for feeds in runs]
    except Exception as error:  # noqa: BLE001 - any error is an answer
        send({"error": "unsupported" if isinstance(error, NotImplementedError) else "refused", "message": str(error)})
    else:
        layouts = [[{"dtype": output.dtype.name, "shape": output.shape} for output in run] for run in results]
        send({"runs": layouts}, b"".join(output.tobytes() for run in results for output in run))
