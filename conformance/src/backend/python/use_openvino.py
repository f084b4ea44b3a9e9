"""OpenVINO, asked for accuracy."""

import sys
from collections.abc import Callable
from typing import Any

# The model converter sends telemetry as it is imported.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import openvino as ov

VERSION = ov.__version__.split("-")[0]
CORE = ov.Core()
# Types that NumPy lacks, by their names in OpenVINO and in ml_dtypes.
RAW = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}


def to_tensor(port: Any, array: Any) -> Any:
    if port.element_type.bitwidth != 8 * array.itemsize:
        raise NotImplementedError(f"inputs of {array.dtype}")
    tensor = ov.Tensor(port.element_type, array.shape)
    tensor.data[...] = array.view(tensor.data.dtype)
    return tensor


def to_array(tensor: Any) -> Any:
    element = tensor.element_type
    if element.bitwidth < 8 or element == ov.Type.f8e8m0:
        raise NotImplementedError(f"outputs of {element}")
    if element.get_type_name() in RAW:
        import ml_dtypes

        return tensor.data.view(getattr(ml_dtypes, RAW[element.get_type_name()])).copy()
    return tensor.data.copy()


def prepare(model: bytes | str, settings: dict[str, str]) -> Callable[[dict[str, Any]], list[Any]]:
    device = settings.get("device", "CPU")
    config: dict[str, Any] = {
        "EXECUTION_MODE_HINT": "ACCURACY",
        "INFERENCE_PRECISION_HINT": settings.get("precision", "f32"),
    }
    if device == "CPU":
        config |= {"INFERENCE_NUM_THREADS": int(settings.get("threads", 1)), "ENABLE_CPU_PINNING": False}
    compiled = CORE.compile_model(CORE.read_model(model), device, config)
    request = compiled.create_infer_request()

    def run(feeds: dict[str, Any]) -> list[Any]:
        for position, port in enumerate(compiled.inputs):
            # OpenVINO drops inputs that nothing uses, and renames those that are also outputs.
            names = [name for name in feeds if name in port.names] or [list(feeds)[position]]
            request.set_input_tensor(position, to_tensor(port, feeds[names[0]]))
        request.infer(share_outputs=True)
        return [to_array(tensor) for tensor in request.output_tensors]

    return run
