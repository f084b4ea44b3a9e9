"""ONNX's own reference evaluator."""

from collections.abc import Callable
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

VERSION = onnx.__version__


def prepare(model: bytes | str, settings: dict[str, str]) -> Callable[[dict[str, Any]], list[Any]]:
    evaluator = ReferenceEvaluator(model)
    return lambda feeds: list(evaluator.run(None, feeds))
