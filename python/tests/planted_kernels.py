"""A backend for `diff`: onnxruntime with one kernel changed, by op and shape. `$PLANTED_FAULT` names the change."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper


class Kernel:
    """A node, and the nodes that a fault puts around it."""

    def __init__(self, node, types):
        self.node, self.types, self.before, self.after = node, types, [], []

    def operand(self, position):
        return self.types.get(self.node.input[position], (None, None))

    def emit(self, nodes, op, *inputs, **attributes):
        name = f"{self.node.output[0]}/planted{len(self.before)}.{len(self.after)}"
        nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def constant(self, values, element):
        array = np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(element))
        return self.emit(self.before, "Constant", value=numpy_helper.from_array(array))

    def pattern(self, position, where, inside, outside):
        element, shape = self.operand(position)
        values = np.full(shape, outside, float)
        values[where] = inside
        return self.constant(values, element)

    def change(self, position, op, *operands, **attributes):
        self.node.input[position] = self.emit(self.before, op, self.node.input[position], *operands, **attributes)

    def scale(self, position, where, factor):
        self.change(position, "Mul", self.pattern(position, where, factor, 1))

    def lose(self, position, where):
        self.scale(position, where, 0)

    def shift(self, position, where, amount):
        self.change(position, "Add", self.pattern(position, where, amount, 0))

    def narrow(self, position):
        """Keeps 10 fraction bits of an f32, and 7 of an f16."""
        element, _ = self.operand(position)
        self.change(position, "Cast", to=TensorProto.FLOAT16 if element == TensorProto.FLOAT else TensorProto.BFLOAT16)
        self.change(position, "Cast", to=element)

    def finish(self, op, values):
        result, element = self.node.output[0], self.types[self.node.output[0]][0]
        operand, self.node.output[0] = self.constant(values, element), f"{result}/unplanted"
        self.after.append(helper.make_node(op, [self.node.output[0], operand], [result]))

    def set(self, name, value):
        kept = [attribute for attribute in self.node.attribute if attribute.name != name]
        del self.node.attribute[:]
        self.node.attribute.extend([*kept, helper.make_attribute(name, value)])


AT = np.s_
DEEP, SCORES, MIX = ("MatMul", 1, (1024, 256)), ("MatMul", 1, (1, 4, 64, 48)), ("MatMul", 0, (1, 4, 48, 48))
CONV, SOFTMAX = ("Conv", 1, (32, 64, 3, 3)), ("Softmax", 0, (1, 4, 48, 48))
ATTENTION, INTEGER = ("Attention", 0, (1, 4, 48, 64)), ("MatMulInteger", 1, (256, 1024))
BLOCKS = ("DequantizeLinear", 0, (1024, 256))

# By name: the op, an operand and its shape, and the change.
FAULTS = {
    "last-term": (*DEEP, lambda it: it.lose(0, AT[..., -1])),
    "one-term-of-one-row": (*DEEP, lambda it: it.lose(0, AT[:, -1, 517])),
    "tile": (*DEEP, lambda it: it.lose(1, AT[512:528, 64:80])),
    "product-scale": (*DEEP, lambda it: it.finish("Mul", 1.01)),
    "narrowed-weights": (*DEEP, lambda it: it.narrow(1)),
    "narrowed-activations": (*DEEP, lambda it: it.narrow(0)),
    "last-feature-of-scores": (*SCORES, lambda it: it.lose(0, AT[..., -1])),
    "first-key-of-a-head": (*MIX, lambda it: it.lose(1, AT[:, 2, 0])),
    "tap": (*CONV, lambda it: it.lose(1, AT[:, 40, 2, 0])),
    "convolution-scale": (*CONV, lambda it: it.finish("Mul", 0.99)),
    "narrowed-filters": (*CONV, lambda it: it.narrow(1)),
    "masked-column": (*SOFTMAX, lambda it: it.shift(0, AT[..., -1], -10000)),
    "softmax-scale": (*SOFTMAX, lambda it: it.finish("Mul", 1.01)),
    "layer-epsilon": ("LayerNormalization", 0, (1, 48, 256), lambda it: it.set("epsilon", 1e-5)),
    "term-of-a-mean": ("ReduceMean", 0, (1, 48, 256), lambda it: it.lose(0, AT[..., 200])),
    "spelled-out-epsilon": ("Add", 0, (1, 48, 1), lambda it: it.shift(1, AT[...], 9e-6)),
    "causal-mask": (*ATTENTION, lambda it: it.set("is_causal", 0)),
    "last-bias": ("Gemm", 1, (10, 256), lambda it: it.lose(2, AT[-1])),
    "block-scale": (*BLOCKS, lambda it: it.scale(1, AT[7, 100], 0.5)),
    "integer-weight": (*INTEGER, lambda it: it.change(1, "Max", it.pattern(1, AT[255, -1], 127, -128))),
    "corner-of-a-depthwise-window": ("Conv", 1, (32, 1, 5, 5), lambda it: it.lose(1, AT[-1, 0, 4, 4])),
    "last-column-of-an-image": (*CONV, lambda it: it.lose(0, AT[0, 63, :, -1])),
    "tap-of-a-transposed-window": ("ConvTranspose", 1, (32, 8, 4, 4), lambda it: it.lose(1, AT[31, 5, 0, 3])),
    "pixel-of-a-pool": ("GlobalAveragePool", 0, (1, 32, 16, 24), lambda it: it.lose(0, AT[..., 15, 23])),
    "instance-epsilon": ("InstanceNormalization", 0, (1, 32, 16, 24), lambda it: it.set("epsilon", 1e-3)),
    "root-mean-square-scale": ("RMSNormalization", 0, (1, 48, 256), lambda it: it.finish("Mul", 0.99)),
    "row-of-a-sum": ("ReduceSum", 0, (1, 48, 256), lambda it: it.lose(0, AT[:, 47, 240:])),
    "value-of-one-key": (*ATTENTION, lambda it: it.lose(2, AT[:, 3, 40])),
    "recurrent-weight": ("LSTM", 2, (1, 64, 16), lambda it: it.lose(2, AT[:, :, -1])),
    "narrowed-gemm": ("Gemm", 1, (10, 256), lambda it: it.narrow(0)),
}

CONTRIB_FAULTS = {
    "scale-of-4-bit-block": ("MatMulNBits", 1, (256, 16, 16), lambda it: it.scale(2, AT[200, 15], 0.5)),
    "scale-of-scores": ("GroupQueryAttention", 5, (1,), lambda it: it.set("scale", 0.15)),
}


def graphs(graph):
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from graphs(attribute.g)


def plant(model, op, position, shape, change):
    types = {}
    for graph in graphs(onnx.shape_inference.infer_shapes(model, data_prop=True).graph):
        types |= {tensor.name: (tensor.data_type, tuple(tensor.dims)) for tensor in graph.initializer}
        for value in [*graph.input, *graph.value_info, *graph.output]:
            tensor = value.type.tensor_type
            types[value.name] = tensor.elem_type, tuple(dim.dim_value for dim in tensor.shape.dim)
    for graph in reversed(list(graphs(model.graph))):
        kernels = [Kernel(node, types) for node in graph.node]
        for kernel in kernels:
            if kernel.node.op_type == op and kernel.operand(position)[1] == shape:
                change(kernel)
        nodes = [node for kernel in kernels for node in [*kernel.before, kernel.node, *kernel.after]]
        del graph.node[:]
        graph.node.extend(nodes)


class prepare:
    def __init__(self, model):
        if fault := os.environ.get("PLANTED_FAULT"):
            plant(model, *(FAULTS | CONTRIB_FAULTS)[fault])
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = ort.InferenceSession(model.SerializeToString(), options)

    def run(self, inputs):
        return self.session.run(None, {it.name: x for it, x in zip(self.session.get_inputs(), inputs, strict=True)})
