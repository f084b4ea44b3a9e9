"""The engine behind ONNX's backend interface, for ONNX's own test runner and tools like it."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend import base

from tensorproof import Error, Session


class PreparedModel(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._input_names = [value.name for value in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [value.name for value in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes inputs by name, in a list, or alone. The outputs can be indexed by position or name."""
        if not isinstance(inputs, Mapping):
            inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
            surplus = [f"#{position}" for position in range(len(self._input_names), len(inputs))]
            inputs = dict(zip(self._input_names + surplus, inputs, strict=False))
        feed = {
            name: onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
            for name, value in inputs.items()
        }
        return self._outputs(*self._session.run(None, feed))


class Backend(base.Backend):
    """Runs on the CPU. Keyword arguments of `prepare` go to `Session`."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model loads and, as far as no shape depends on data, can be planned."""
        try:
            return cls.supports_device(device) and Session(model.SerializeToString())._can_plan()
        except Error:
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise ValueError(f"tensorproof runs on the CPU, not on {device!r}")
        options = {name: kwargs[name] for name in ("threads", "isa", "enable", "disable") if name in kwargs}
        return PreparedModel(Session(model.SerializeToString(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        feed = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        graph = onnx.helper.make_graph([node], "node", [onnx.ValueInfoProto(name=name) for name in feed], outputs)
        opset = onnx.helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(feed)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
