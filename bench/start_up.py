"""Measure the time and memory from a process's start to ResNet-50's first result, and rewrite that table."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime

import jitdnn as jd
from bench import flags, report
from bench.suite import Suite
from examples import resnet50_onnx

SUITE = Suite("start-up", "From a process's start to the first result", "", [])

_RUNS = 5
_PROGRAMS = {
    "jitdnn": """
import jitdnn
jitdnn.load(folder / "model.onnx")(np.ones((1, 3, 224, 224), np.float32))
""",
    "ONNX Runtime": """
import onnxruntime
session = onnxruntime.InferenceSession(folder / "model.onnx")
session.run(None, {"images": np.ones((1, 3, 224, 224), np.float32)})
""",
}
_BEFORE = "import pathlib, sys, numpy as np; folder = pathlib.Path(sys.argv[1])"
_AFTER = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], flush=True)"


def measure(program: str, folder: str) -> tuple[float, int]:
    """Seconds, and the most KiB that were resident."""
    command, start = [sys.executable, "-c", _BEFORE + program + _AFTER, folder], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as process:
        peak = int(process.stdout.readline())
        return time.perf_counter() - start, peak


def main() -> None:
    docs = flags.parser_for("bench.start_up", __doc__).parse_args().docs
    lines = ["| ResNet-50 in float32 | seconds | peak memory, MiB |", "| :-- | --: | --: |"]
    with TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(resnet50_onnx.export())
        for name, program in _PROGRAMS.items():
            seconds, peak = sorted(measure(program, folder) for _ in range(_RUNS))[_RUNS // 2]
            lines.append(f"| {name} | {seconds:.2f} | {peak >> 10} |")
    method = (
        f"The median of {_RUNS} processes, with the weights in the page cache. jitdnn's time includes "
        f"generating every kernel. Measured by `python -m bench.start_up` on {jd.cpu().name}, with jitdnn "
        f"{jd.__version__} and ONNX Runtime {onnxruntime.__version__}."
    )
    report.publish(docs, SUITE, "\n".join(lines) + f"\n\n{report.paragraph(method)}\n")


if __name__ == "__main__":
    main()
