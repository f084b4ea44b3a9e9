"""Loops, sequences, random ops and detection, as models use them."""

import io
import os
import signal
import threading
import warnings

import numpy as np
import pytest
from onnx import parser

import tensorproof

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def session(graph, **options):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')
    return tensorproof.Session(model.SerializeToString(), **options)


COLLATZ = """g (int64 start) => (int64 last, int64[n] path) <bool yes = {1}> {
    last, path = Loop("", yes, start) <body = b (int64 i, bool c, int64 x) => (bool more, int64 y, int64 seen)
        <int64 one = {1}, int64 two = {2}, int64 three = {3}> {
        rest = Mod(x, two)
        odd = Equal(rest, one)
        y = If(odd) <then_branch = t () => (int64 up) { triple = Mul(x, three) up = Add(triple, one) },
                     else_branch = e () => (int64 down) { down = Div(x, two) }>
        done = Equal(y, one)
        more = Not(done)
        seen = Identity(x)
    }>
}"""


def test_data_decides_how_long_a_loop_runs():
    collatz = session(COLLATZ)
    assert collatz.run(["path"], {"start": np.array(6)})[0].tolist() == [6, 3, 10, 5, 16, 8, 4, 2]
    assert collatz.run(["path"], {"start": np.array(27)})[0].shape == (111,)


def test_a_loop_that_never_ends_can_be_interrupted():
    collatz = session(COLLATZ)
    # Other tests run the command in this process, and it puts in a handler of its own.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        collatz.run(None, {"start": np.array(0)})
    assert collatz.run(["last"], {"start": np.array(6)})[0] == 1


def test_a_loop_that_only_appends_keeps_the_order_of_its_outputs():
    graph = """g (float[1] x, float[1] end) => (seq(float[1]) all, float[1] last, int64[n] counts) <bool yes = {1}> {
        first = SequenceConstruct(end)
        all, last, counts = Loop("", yes, first, x) <body = b (int64 i, bool c, s, v) => (more, t, w, int64 i) {
            w = Add(v, v)
            t = SequenceInsert(s, w)
            more = Less(w, end)
        }>
    }"""
    feed = {"x": np.ones(1, np.float32), "end": np.full(1, 7, np.float32)}
    np.testing.assert_equal(session(graph).run(None, feed), [[[7], [2], [4], [8]], [8], [0, 1, 2]])


def test_sequences_are_lists_and_an_empty_optional_is_none():
    graph = """g (seq(float[n]) s, float[m] x, optional(float[1]) o) => (seq(float[k]) t, bool has) {
        t = SequenceInsert(s, x)
        has = OptionalHasElement(o)
    }"""
    ones, twos = np.ones(1, np.float32), np.full(2, 2, np.float32)
    for given, has in [(None, False), (ones, True)]:
        sequence, answer = session(graph).run(None, {"s": [ones], "x": twos, "o": given})
        assert ([it.tolist() for it in sequence], answer) == ([[1], [2, 2]], has)
    with pytest.raises(tensorproof.InvalidError, match="input 's' must be sequence"):
        session(graph).run(None, {"s": None, "x": twos, "o": None})


RANDOM = """g () => (normal, uniform, coins, dice) <float[1, 3] logits = {0, 1, 2}> {
    normal = RandomNormal<shape = [100001], mean = 2.0, scale = 3.0>()
    uniform = RandomUniform<shape = [100001], seed = 4.0>()
    coins = Bernoulli(uniform)
    dice = Multinomial<sample_size = 100000>(logits)
}"""


def test_random_ops_have_their_distributions():
    normal, uniform, coins, dice = session(RANDOM).run(None, {})
    quantiles = np.array([0.0228, 0.1587, 0.5, 0.8413, 0.9772])
    np.testing.assert_allclose(np.quantile(normal, quantiles), [-4, -1, 2, 5, 8], atol=0.1)
    np.testing.assert_allclose(np.quantile(uniform, quantiles), quantiles, atol=0.01)
    np.testing.assert_allclose([coins[uniform < 0.5].mean(), coins.mean()], [0.25, 0.5], atol=0.01)
    np.testing.assert_allclose(np.bincount(dice[0]) / dice.size, [0.090, 0.245, 0.665], atol=0.01)


def test_each_run_draws_anew_and_each_session_draws_the_same():
    one, three = session(RANDOM, threads=1), session(RANDOM, threads=3)
    first, second = one.run(None, {}), one.run(None, {})
    assert not any(map(np.array_equal, first, second))
    np.testing.assert_equal([three.run(None, {}), three.run(None, {})], [first, second])


def test_each_iteration_draws_anew():
    graph = """g () => (y) <int64 n = {5}> {
        y = Loop(n) <body = b (int64 i, bool c) => (bool c, r) { r = RandomUniform<shape = [2]>() }>
    }"""
    assert np.unique(session(graph).run(None, {})[0]).size == 10


def test_ten_minutes_of_audio_can_be_resized():
    graph = """g (float[1, 1, n] x) => (y) <float[3] scales = {1, 1, 300}> {
        y = Resize<mode = "linear">(x, "", scales)
    }"""
    frames = np.arange(48_000, dtype=np.float32).reshape(1, 1, -1)
    [audio] = session(graph).run(None, {"x": frames})
    assert audio.shape == (1, 1, 10 * 60 * 24_000)
    np.testing.assert_allclose(audio[0, 0, 150:-150:300], frames[0, 0, :-1] + 1 / 600, rtol=1e-4)


def assert_export_matches_onnxruntime(torch, module, feeds):
    onnxruntime, file = pytest.importorskip("onnxruntime"), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        example = tuple(map(torch.from_numpy, feeds[0].values()))
        torch.onnx.export(module, example, file, input_names=list(feeds[0]), opset_version=17, dynamo=False)
    ours, theirs = tensorproof.Session(file.getvalue()), onnxruntime.InferenceSession(file.getvalue())
    for feed in feeds:
        for actual, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert expected.size > 0
            np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


def test_a_scripted_pytorch_loop_runs():
    torch = pytest.importorskip("torch")

    class Recurrence(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.Linear(8, 8)

        def forward(self, x, limit):
            state, states = torch.zeros_like(x[0]), []
            for step in range(x.size(0)):
                state = torch.tanh(self.cell(state) + x[step])
                states.append(state)
            while bool(state.abs().sum() < limit):
                state = state * 1.25
            return torch.stack(states), state / limit

    x = np.random.default_rng(0).standard_normal((6, 2, 8), np.float32)
    feeds = [{"x": x, "limit": np.array(limit, np.float32)} for limit in (1, 50, 900)]
    with warnings.catch_warnings(action="ignore"):
        scripted = torch.jit._script.script(Recurrence())
    assert_export_matches_onnxruntime(torch, scripted, feeds)


def test_a_detector_that_ends_in_suppression_runs():
    torch = pytest.importorskip("torch")

    class Suppress(torch.autograd.Function):
        @staticmethod
        def forward(context, boxes, scores):
            return torch.zeros((1, 3), dtype=torch.int64)

        @staticmethod
        def symbolic(g, boxes, scores):
            limits = (g.op("Constant", value_t=torch.tensor([limit])) for limit in (20, 0.4, 0.5))
            return g.op("NonMaxSuppression", boxes, scores, *limits, center_point_box_i=1)

    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Conv2d(3, 7, 8, stride=4)

        def forward(self, image):
            cells = self.head(image).flatten(2).sigmoid()
            boxes = cells[:, :4].transpose(1, 2)
            kept = Suppress.apply(boxes, cells[:, 4:])
            return kept, boxes[kept[:, 0], kept[:, 2]]

    torch.manual_seed(0)
    images = np.random.default_rng(0).standard_normal((3, 2, 3, 64, 64), np.float32)
    assert_export_matches_onnxruntime(torch, Detector(), [{"image": image} for image in images])
