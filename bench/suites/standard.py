"""Loops, sequences, spectra and detection, as further rows of `families`."""

import numpy as np
from onnx import parser

from bench.problem import Array
from bench.workload import F32, Family, Net


def counted_loop(net: Net, n: int) -> str:
    state, weights = net.input(1, 64), net.constant(net.normal([64, 64]) / 16)
    body = f"""body (int64 i, bool c, float[1, 64] h) => (bool d, float[1, 64] next) {{
        d = Identity(c) p = MatMul(h, {weights}) q = Add(p, {state}) next = Tanh(q) }}"""
    return net.op("Loop", net.constant(n), net.constant(True), state, body=parser.parse_graph(body))


def tested_loop(net: Net, n: int) -> str:
    start, one, end = net.feed(np.zeros(64, F32)), net.constant(1, F32), net.constant(n, F32)
    body = f"""body (int64 i, bool c, float[64] x) => (bool d, float[64] y) {{
        y = Add(x, {one}) top = ReduceMax<keepdims = 0>(y) d = Less(top, {end}) }}"""
    return net.op("Loop", "", net.constant(True), start, body=parser.parse_graph(body))


def appending_loop(net: Net, n: int) -> str:
    start, step, end = net.feed(np.zeros(64, F32)), net.constant(1, F32), net.constant(n, F32)
    body = f"""body (int64 i, bool c, float[64] x, seq(float[64]) s) => (bool d, float[64] y, seq(float[64]) t) {{
        y = Add(x, {step}) t = SequenceInsert(s, y) top = ReduceMax<keepdims = 0>(y) d = Less(top, {end}) }}"""
    operands = ("", net.constant(True), start, net.op("SequenceEmpty"))
    return net.op("ConcatFromSequence", net.outputs(2, "Loop", *operands, body=parser.parse_graph(body))[1], axis=0)


def scan(net: Net, n: int) -> list[str]:
    body = f"body (float[{n}] s, float[{n}] x) => (float[{n}] t, float[{n}] y) {{ t = Add(s, x) y = Tanh(t) }}"
    return net.outputs(2, "Scan", net.input(n), net.input(n, n), body=parser.parse_graph(body), num_scan_inputs=1)


def split_and_join(net: Net, n: int) -> str:
    rows = net.op("SplitToSequence", net.input(n, n), net.constant(n // 8))
    return net.op("ConcatFromSequence", net.op("SequenceErase", rows, net.constant(2)), axis=0)


def stft(frame: int, step: int) -> Family:
    def draw(net: Net, n: int) -> str:
        window = net.constant(np.hanning(frame), F32)
        return net.op("STFT", net.input(1, frame + step * n, 1), net.constant(step), window)

    return draw


def mel(net: Net, n: int) -> str:
    sizes = net.feed(np.array(min(n // 2, 80))), net.constant(n), net.constant(16000)
    return net.op("MelWeightMatrix", *sizes, net.constant(20, F32), net.constant(7600, F32))


def corners(net: Net, count: int, side: float) -> Array:
    starts = net.rng.uniform(0, 0.7 * side, (count, 2))
    return np.hstack([starts, starts + net.rng.uniform(0.05 * side, 0.3 * side, (count, 2))]).astype(F32)


def suppression(net: Net, n: int) -> str:
    boxes, scores = corners(net, 8 * n, 640)[None], net.rng.uniform(0, 1, (1, 2 + n // 64, 8 * n)).astype(F32) ** 8
    limits = net.constant([100]), net.constant([0.5], F32), net.constant([0.25], F32)
    return net.op("NonMaxSuppression", net.feed(boxes), net.feed(scores), *limits)


def regions(op: str) -> Family:
    def draw(net: Net, n: int) -> str:
        side, count = min(n, 50), n // 4
        x, boxes = net.input(1, n // 4, side, side), corners(net, count, side)
        if op == "MaxRoiPool":
            return net.op(op, x, net.feed(np.pad(boxes, [(0, 0), (1, 0)])), pooled_shape=[7, 7])
        images = net.feed(np.zeros(count, np.int64))
        return net.op(op, x, net.feed(boxes), images, output_height=7, output_width=7, sampling_ratio=2)

    return draw


def deform(net: Net, n: int) -> str:
    depth, side = (4, 8) if n < 64 else (64, 64)
    operands = net.input(1, depth, side, side), net.weight(depth, depth, 3, 3), net.input(1, 18, side, side)
    return net.op("DeformConv", *operands, pads=[1] * 4)


def determinant(net: Net, n: int) -> str:
    return net.op("Det", net.feed(np.linalg.qr(net.normal([n // 4, n // 4]))[0].astype(F32)))


FAMILIES: dict[str, Family] = {
    "control/Loop-counted": counted_loop,
    "control/Loop-tested": tested_loop,
    "control/Loop-appending": appending_loop,
    "control/Scan": scan,
    "sequence/split-and-join": split_and_join,
    "spectrum/DFT": lambda net, n: net.op("DFT", net.input(n, n, 2)),
    "spectrum/DFT-prime": lambda net, n: net.op("DFT", net.input(4, n - 3, 2)),
    "spectrum/DFT-long": lambda net, n: net.op("DFT", net.input(1, 64 * n, 1), onesided=1),
    "spectrum/STFT-400": stft(400, 160),
    "spectrum/STFT-20": stft(20, 5),
    "spectrum/MelWeightMatrix": mel,
    "detection/NonMaxSuppression": suppression,
    "detection/RoiAlign": regions("RoiAlign"),
    "detection/MaxRoiPool": regions("MaxRoiPool"),
    "detection/DeformConv": deform,
    "matmul/Det": determinant,
    "index/Unique": lambda net, n: net.outputs(4, "Unique", net.feed(net.integers(n * n // 8, n * n // 4))),
    "index/Unique-few": lambda net, n: net.outputs(4, "Unique", net.feed(net.integers(10, n * n // 4))),
}
