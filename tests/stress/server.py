"""A server's day: eight threads call several models at random lengths, while it forks and gets Ctrl-C.

Every answer must match that of one thread in another process, and the memory must level off.
"""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import jitdnn as jd
from tests.start.models import image_model, model_of, text_model

_CALLERS, _WIDTH = 8, 64
_MODEL_ERROR = 1e-4  # a model's kernels depend on the lengths that it has met, and so do its bits


def _values(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _attending_model():
    """Two native calls, since the number of its rows depends on values."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["q"]),
        helper.make_node("Gemm", ["q", "x"], ["scores"], transB=1),
        helper.make_node("Softmax", ["scores"], ["weights"]),
        helper.make_node("MatMul", ["weights", "x"], ["mixed"]),
        helper.make_node("ReduceMax", ["x"], ["most"], axes=[1], keepdims=0),
        helper.make_node("Greater", ["most", "least"], ["is_kept"]),
        helper.make_node("Compress", ["mixed", "is_kept"], ["y"], axis=0),
    ]
    weights = {"w": _values(_WIDTH, _WIDTH) / _WIDTH, "least": np.array(2, np.float32)}
    return model_of(nodes, [("x", TensorProto.FLOAT, ["length", _WIDTH])], weights)


def services(threads):
    """Each takes a length."""
    text, image, attending = (
        jd.load(make(), threads=threads) for make in (text_model, image_model, _attending_model)
    )
    wide, filters = _values(_WIDTH, 512), _values(_WIDTH, _WIDTH, 3)
    narrow = jd.quantize(_values(512, _WIDTH))

    @jd.jit(threads=threads)
    def feed_forward(x):
        return jd.layer_norm(x + np.tanh(x @ wide) @ narrow)

    @jd.jit(threads=threads)
    def decode(x, cache, start):
        cache[:, start] = x[-1]
        return jd.attention(x[None, -1:], cache, cache, key_lengths=start + 1)

    @jd.jit(threads=threads)
    def listen(x):
        return np.maximum(jd.conv(x[None], filters, padding=1, channels_last=True), 0).mean(1)

    return {
        "text model": lambda length: text(np.arange(length) % 100),
        "image model": lambda length: image(_values(length % 7 + 1, 3, 8, 8)),
        "attending model": lambda length: attending(_values(length, _WIDTH)),
        "feed_forward": lambda length: feed_forward(_values(length, _WIDTH)),
        "decode": lambda length: decode(
            _values(2, _WIDTH), _values(1, length, _WIDTH), np.int64(length // 2)
        ),
        "listen": lambda length: listen(_values(length, _WIDTH)),
    }


def answers(longest):
    return {(name, n): call(n) for name, call in services(1).items() for n in range(1, longest + 1)}


class Server:
    def __init__(self, longest):
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # so that this process starts cold
            self.expected = pool.apply(answers, [longest])
        self.requests, self.services = list(self.expected), services(3)
        self.is_interruptible, self.interrupts, self.forks = False, 0, 0
        signal.signal(signal.SIGINT, self._on_ctrl_c)

    def serve(self, seed, count):
        for name, length in random.Random(seed).choices(self.requests, k=count):
            got, wanted = self.services[name](length), self.expected[name, length]
            assert got.shape == wanted.shape, (name, length)
            assert abs(got - wanted).max(initial=0) <= _MODEL_ERROR * name.endswith("model"), (name, length)

    def _on_ctrl_c(self, *_):
        if self.is_interruptible:
            self.is_interruptible = False
            raise KeyboardInterrupt

    def serve_until_ctrl_c(self, seed):
        timer = threading.Timer(random.Random(seed).uniform(0, 0.02), os.kill, [os.getpid(), signal.SIGINT])
        try:
            self.is_interruptible = True
            timer.start()
            while self.is_interruptible:  # Python drops an exception that a finaliser raises
                self.serve(seed := seed + 1, 1)
        except KeyboardInterrupt:
            self.interrupts += 1
        timer.join()

    def serve_in_a_child(self, seed):
        if not (child := os.fork()):
            try:
                self.serve(seed, 6)
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0, "a child failed"
        self.forks += 1


def day(rounds, calls, longest):
    """Yields the resident bytes after each round, in which each thread makes so many calls."""
    server, seeds = Server(longest), iter(range(0, 1 << 62, 1000))
    with ThreadPoolExecutor(_CALLERS) as callers:
        for _ in range(rounds):
            running = [callers.submit(server.serve, next(seeds), calls) for _ in range(_CALLERS)]
            for _ in range(2):
                for _ in range(4):
                    server.serve_until_ctrl_c(next(seeds))
                server.serve_in_a_child(next(seeds))
            for each in running:
                each.result()
            yield int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    print(f"{rounds * calls * _CALLERS} calls, {server.forks} forks and {server.interrupts} interrupts")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.stress.server", description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--calls", type=int, default=100, help="of each thread in a round")
    parser.add_argument("--longest", type=int, default=400, help="past the number of traces that are kept")
    sys.setswitchinterval(1e-3)
    for resident in day(**vars(parser.parse_args())):
        print(f"{resident / 2**20:.0f} MiB", end=", ", flush=True)
