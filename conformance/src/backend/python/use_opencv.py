"""OpenCV's DNN module, on its own engine."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import onnx

VERSION = cv2.__version__
# The default hands a model to onnxruntime in a build that has it.
ENGINE = getattr(cv2.dnn, "ENGINE_OPENCV", None) or cv2.dnn.ENGINE_NEW


def prepare(model: bytes | str, settings: dict[str, str]) -> Callable[[dict[str, Any]], list[Any]]:
    cv2.setNumThreads(int(settings.get("threads", 1)))
    proto = onnx.load(model, load_external_data=False) if isinstance(model, str) else onnx.load_from_string(model)
    names = [output.name for output in proto.graph.output]
    source: Any = model if isinstance(model, str) else np.frombuffer(model, np.uint8)
    net = cv2.dnn.readNetFromONNX(source, ENGINE)

    def run(feeds: dict[str, Any]) -> list[Any]:
        for name, array in feeds.items():
            if array.dtype.type.__module__ != "numpy":
                raise NotImplementedError(f"inputs of {array.dtype}")
            # A bare array of rank 3 would be taken for an image with channels.
            net.setInput(cv2.Mat(array, wrap_channels=False), name)
        outputs = net.forward(names)
        # The binding returns None for a tensor that was never allocated.
        if any(output is None for output in outputs):
            raise NotImplementedError("empty outputs")
        return [np.array(output) for output in outputs]

    return run
