"""ONNX Runtime."""

import ctypes
import os
import re
from collections.abc import Callable
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

VERSION = ort.__version__
CONTRIB_OPS = True
LEVELS = {
    "off": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
# Types that onnxruntime takes and returns only as raw memory, by their ONNX numbers.
RAW = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    24: "float8_e8m0fnu",
}


def to_value(array: Any) -> Any:
    if array.dtype.type.__module__ == "numpy":
        return ort.OrtValue.ortvalue_from_numpy(array)
    for number, name in RAW.items():
        if name == array.dtype.name:
            bits = array.view(f"u{array.itemsize}")
            return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, number)
    raise NotImplementedError(f"inputs of {array.dtype}")


def to_array(value: Any) -> Any:
    if value.element_type() in RAW:
        import ml_dtypes

        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        return np.frombuffer(data, getattr(ml_dtypes, RAW[value.element_type()])).reshape(value.shape())
    if value.element_type() > min(RAW):
        raise NotImplementedError(f"outputs of {value.data_type()}")
    return value.numpy().copy()


def with_prefix(settings: dict[str, str], prefix: str) -> dict[str, str]:
    return {name.removeprefix(prefix): value for name, value in settings.items() if name.startswith(prefix)}


def prepare(model: bytes | str, settings: dict[str, str]) -> Callable[[dict[str, Any]], list[Any]]:
    options = ort.SessionOptions()
    options.graph_optimization_level = LEVELS[settings.get("optimisation", "all")]
    options.intra_op_num_threads = int(settings.get("threads", 1))
    options.log_severity_level = 4
    for name, value in with_prefix(settings, "session.").items():
        options.add_session_config_entry(name if "." in name else f"session.{name}", value)
    provider = settings.get("provider", "CPU").removesuffix("ExecutionProvider") + "ExecutionProvider"
    disabled = set(settings.get("disable", "").split(",")) - {""}
    provider_options = [with_prefix(settings, "provider.")]
    session = ort.InferenceSession(
        model, options, [provider], provider_options, enable_fallback=False, disabled_optimizers=disabled
    )
    # Where a provider is missing, onnxruntime warns and runs on the CPU.
    if provider not in session.get_providers():
        raise NotImplementedError(f"{provider} did not start; there are {ort.get_available_providers()}")
    ends = [*session.get_inputs(), *session.get_outputs()]
    if not any(re.search(r"bfloat|float[48]|int[24]", end.type) for end in ends):
        return lambda feeds: list(session.run(None, feeds))

    def run(feeds: dict[str, Any]) -> list[Any]:
        values = {name: to_value(array) for name, array in feeds.items()}
        return [to_array(value) for value in session.run_with_ort_values(None, values)]

    return run
