"""Exports each architecture, if the folder lacks it, and compares it with ONNX Runtime on several shapes."""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import jitdnn as jd
from jitdnn.cli.timing import python_loop, race
from jitdnn.frontends.onnx.checking import relative_error

# By the last word of a name. Where floats are rounded to codes, an error in the last place flips some.
_TOLERANCES = {"float16": 1e-2, "int4": 3e-2, "dynamic": 0.1, "qdq": 0.1, "qlinear": 0.1}


def recipes():
    from tests.onnx.zoo.exports import RECIPES  # which imports PyTorch

    return RECIPES


def made(folder, name):
    """Its file, and its feeds."""
    path = folder / f"{name}.onnx"
    if not (folder / f"{name}.0.npz").exists():
        for number, feed in enumerate(recipes()[name](path, partial(made, folder))):
            np.savez(folder / f"{name}.{number}.npz", **feed)
    return path, [dict(np.load(each)) for each in sorted(folder.glob(f"{name}.*.npz"))]


def agrees(path, feeds, is_timed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = jd.get_num_threads(), 3
    models = jd.load(path, strict=True), onnxruntime.InferenceSession(path, options)
    error = max(relative_error(*[model.run(None, feed) for model in models]) for feed in feeds)
    is_right = error <= _TOLERANCES.get(path.stem.rpartition("_")[2], 2e-4)
    line = f"{path.stem:16} {'ok' if is_right else 'FAILED':6} differs by {error:7.1e}"
    if is_timed:
        ours, theirs = race([python_loop(partial(model.run, None, feeds[0])) for model in models])
        line += f" {ours * 1e3:8.3f} ms, against {theirs * 1e3:8.3f} ms: {theirs / ours:.2f}x"
    print(line, flush=True)
    return is_right


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.onnx.zoo", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="all of them by default")
    parser.add_argument("--time", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    names = arguments.names or recipes()
    return not all([agrees(*made(arguments.folder, name), arguments.time) for name in names])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
