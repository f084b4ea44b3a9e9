"""Small networks, and the conversions that onnxruntime's tools make of them."""

import copy
import os
import random
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel


def build(text, **constants):
    """The graph in `text`, with each node named after its result."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]> {text}')
    for node in model.graph.node:
        node.name = node.output[0].upper()
    for name, values in constants.items():
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype == np.float64 else values
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def normalisation(x, y):
    return f"""
        {y}_mean = ReduceMean<axes = [-1]>({x})
        {y}_centred = Sub({x}, {y}_mean)
        {y}_squares = Pow({y}_centred, two)
        {y}_variance = ReduceMean<axes = [-1]>({y}_squares)
        {y}_padded = Add({y}_variance, {y}_epsilon)
        {y}_deviation = Sqrt({y}_padded)
        {y}_unit = Div({y}_centred, {y}_deviation)
        {y}_scaled = Mul({y}_unit, gain)
        {y} = Add({y}_scaled, offset)
    """


ATTENTION = """
    mask_floats = Cast<to = 1>(mask)
    padding = Sub(one, mask_floats)
    penalty = Mul(padding, lowest)
    q = MatMul(h, wq)
    k = MatMul(h, wk)
    v = MatMul(h, wv)
    keys = Transpose<perm = [0, 2, 1]>(k)
    products = MatMul(q, keys)
    scores = Div(products, root)
    masked = Add(scores, penalty)
    shares = Softmax(masked)
    mixed = MatMul(shares, v)
"""


def transformer(size=1.0, fused=False):
    """One layer, and inputs of about this `size`."""
    generator = np.random.default_rng(0)
    weights = {name: generator.standard_normal((32, 32)) / 32**0.5 * 2 for name in ["wq", "wk", "wv", "wo"]}
    weights |= {name: 1 + generator.standard_normal(32) / 8 for name in ["gain", "offset", "bias"]}
    weights |= {"offset": weights["offset"] - 1, "two": 2.0, "h_epsilon": 1e-12}
    if fused:
        weights |= {"wqkv": np.hstack([weights.pop(name) for name in ["wq", "wk", "wv"]]), "zeros": np.zeros(96)}
        attention = """
            mask32 = Cast<to = 6>(mask)
            mixed = com.microsoft.Attention<num_heads = 1>(h, wqkv, zeros, mask32)
        """
        end = "y = com.microsoft.SkipLayerNormalization<epsilon = 1e-12>(projected, h, gain, offset, bias)"
    else:
        weights |= {"one": 1.0, "lowest": np.finfo(np.float32).min, "root": 32**0.5, "y_epsilon": 1e-12}
        attention, end = ATTENTION, f"biased = Add(projected, bias) sum = Add(biased, h) {normalisation('sum', 'y')}"
    body = f"{normalisation('x', 'h')} {attention} projected = MatMul(mixed, wo) {end}"
    model = build(f"g (float[1, 12, 32] x, int64[1, 12] mask) => (float[1, 12, 32] y) {{ {body} }}", **weights)
    x = (generator.standard_normal((1, 12, 32)) * size).astype(np.float32)
    return model, {"x": x, "mask": np.array([[1] * 9 + [0] * 3], np.int64)}


def convolutional():
    generator = np.random.default_rng(0)
    text = """g (float[1, 3, 12, 12] x) => (float[1, 16] y) {
        first = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        normal = BatchNormalization(first, gain, offset, mean, variance)
        active = Relu(normal)
        second = Conv<pads = [1, 1, 1, 1]>(active, w2)
        rectified = Relu(second)
        sum = Add(rectified, active)
        pooled = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(sum)
        flat = Flatten(pooled)
        y = MatMul(flat, w3)
    }"""
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (72, 16), "b1": 8, "offset": 8, "mean": 8}
    weights = {name: generator.standard_normal(shape) / 6 for name, shape in shapes.items()}
    weights |= {name: generator.uniform(0.8, 1.2, 8) for name in ["gain", "variance"]}
    return build(text, **weights), {"x": generator.standard_normal((1, 3, 12, 12)).astype(np.float32)}


def halved(model, keep_io_types=True, **lists):
    converter = OnnxModel(copy.deepcopy(model))
    converter.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=keep_io_types, **lists)
    return converter.model


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.batches = iter([inputs])

    def get_next(self):
        return next(self.batches, None)


def through_file(write):
    with tempfile.TemporaryDirectory() as folder:
        write(path := str(Path(folder, "model.onnx")))
        return onnx.load(path)


def quantised(model, inputs=None, **options):
    """Statically if there are `inputs` to calibrate on, and else dynamically."""
    model = copy.deepcopy(model)
    if inputs is None:
        return through_file(lambda path: quantization.quantize_dynamic(model, path, **options))
    return through_file(lambda path: quantization.quantize_static(model, path, Calibration(inputs), **options))


def four_bit(model, **options):
    quantiser = MatMulNBitsQuantizer(copy.deepcopy(model), block_size=32, is_symmetric=True, **options)
    quantiser.process()
    return quantiser.model.model


def optimised(model, level="EXTENDED"):
    def write(path):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
        options.optimized_model_filepath = path
        onnxruntime.InferenceSession(model.SerializeToString(), options)

    return through_file(write)


def with_constants(model, **changes):
    model = copy.deepcopy(model)
    for tensor in model.graph.initializer:
        if change := changes.pop(tensor.name, None):
            old = numpy_helper.to_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array(np.array(change(old), old.dtype, order="C"), tensor.name))
    assert not changes
    return model


def with_attribute(model, name, **attributes):
    model = copy.deepcopy(model)
    [node] = [node for node in model.graph.node if node.name == name]
    kept = [attribute for attribute in node.attribute if attribute.name not in attributes]
    node.ClearField("attribute")
    node.attribute.extend(kept + [onnx.helper.make_attribute(*item) for item in attributes.items()])
    return model


def renamed(model):
    """The inner tensors swap names among themselves, so that each name misleads. Nodes gain a prime."""
    model = copy.deepcopy(model)
    graph = model.graph
    inner = sorted({name for node in graph.node for name in node.output} - {value.name for value in graph.output})
    names = dict(zip(inner, random.Random(0).sample(inner, len(inner)), strict=True))
    for node in graph.node:
        node.name += "'"
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    graph.ClearField("value_info")
    return model
