"""What a long-lived session costs."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import tensorproof

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
layer (float[N, 64] x, float[64, 64] w) => (float[N, 64] y) {
    product = MatMul(x, w)
    shares = Softmax(product)
    y = Add(shares, x)
}
"""


def runner():
    session = tensorproof.Session(onnx.parser.parse_model(MODEL).SerializeToString(), threads=2)
    x = np.ones((3000, 64), np.float32)
    return lambda rows: session.run(None, {"x": x[:rows], "w": x[:64]})


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_changing_shapes_do_not_grow_memory():
    run, sizes = runner(), np.random.default_rng(0).integers(1, 3000, 11_000)
    for rows in sizes[:1000]:
        run(rows)
    settled = resident_mib()
    for rows in sizes[1000:]:
        run(rows)
    # Keeping every plan, or one result in a thousand, would add more than this.
    assert resident_mib() - settled < 3


def test_an_idle_session_uses_no_cpu():
    run = runner()
    run(3000)
    time.sleep(0.5)
    before = time.process_time()
    time.sleep(0.5)
    # A thread that still spun would use all that it was given.
    assert time.process_time() - before < 0.02


# Tables that are filled on first use import modules meanwhile, so the fork comes at the first import, if any.
FORK_DURING_FIRST_RUN = """
import builtins, os, signal, sys, threading
import numpy as np, tensorproof

session = tensorproof.Session(sys.stdin.buffer.read(), threads=1)
feeds = dict.fromkeys("xw", np.ones((64, 64), np.float32))
paused, forked, plain_import = threading.Event(), threading.Event(), builtins.__import__

def pausing_import(*args, **kwargs):
    builtins.__import__ = plain_import
    paused.set()
    forked.wait()
    return plain_import(*args, **kwargs)

def first_run():
    builtins.__import__ = pausing_import
    session.run(None, feeds)
    builtins.__import__ = plain_import
    paused.set()

threading.Thread(target=first_run).start()
paused.wait()
if not (child := os.fork()):
    signal.alarm(30)
    session.run(None, feeds)
    os._exit(0)
forked.set()
sys.exit(os.waitpid(child, 0)[1] != 0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_forked_during_the_first_run_of_a_process_can_run():
    model = onnx.parser.parse_model(MODEL).SerializeToString()
    subprocess.run([sys.executable, "-c", FORK_DURING_FIRST_RUN], input=model, check=True)
