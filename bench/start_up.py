"""Measure the time and memory from a process's start to a model's first result, and rewrite that table."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
from huggingface_hub import hf_hub_download

import jitdnn as jd
from bench import flags, onnx_models, report
from bench.suite import Suite
from examples import resnet50_onnx

SUITE = Suite("start-up", "From a process's start to the first result", "", [])

_RUNS = 5
_OURS = "import jitdnn; model = jitdnn.load(sys.argv[1])"
_THEIRS = (
    "import onnxruntime as ort; options = ort.SessionOptions(); options.intra_op_num_threads = {threads}; "
    "model = ort.InferenceSession(sys.argv[1], options)"
)
_IMAGE = '{"images": np.ones((1, 3, 224, 224), np.float32)}'
_TOKENS = 'dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.ones((1, 32), np.int64))'
_PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], flush=True)"


def measure(load: str, model: Path, feed: str, cache: str = "") -> tuple[float, int]:
    """Seconds, and the most KiB that were resident."""
    program = f"import sys, numpy as np; {load}; model.run(None, {feed}); {_PEAK}"
    command, start = [sys.executable, "-c", program, model], time.perf_counter()
    variables = os.environ | {"JITDNN_CACHE_DIR": cache}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1], env=variables
    ) as child:
        peak = int(child.stdout.readline())
        return time.perf_counter() - start, peak


def one_round(model: Path, feed: str) -> list[tuple[float, int]]:
    with TemporaryDirectory() as cache:
        ours = [measure(_OURS, model, feed, folder) for folder in ("", cache, cache)]
    return [*ours, measure(_THEIRS.format(threads=jd.get_num_threads()), model, feed)]


def main() -> None:
    docs = flags.parser_for("bench.start_up", __doc__).parse_args().docs
    lines = [
        "| float32 | jitdnn, no disk cache | filling it | from it | ONNX Runtime |",
        "| :-- | --: | --: | --: | --: |",
    ]
    with TemporaryDirectory() as folder:
        (resnet := Path(folder, "model.onnx")).write_bytes(resnet50_onnx.export())
        minilm = Path(hf_hub_download(*onnx_models.MINILM))
        for name, *case in (("ResNet-50", resnet, _IMAGE), ("MiniLM, 32 tokens", minilm, _TOKENS)):
            columns = zip(*[one_round(*case) for _ in range(_RUNS)], strict=True)
            medians = [sorted(column)[_RUNS // 2] for column in columns]
            cells = [f"{seconds:.2f} s, {peak >> 10} MiB" for seconds, peak in medians]
            lines.append(f"| {name} | {' | '.join(cells)} |")
    threads = jd.get_num_threads()
    method = (
        f"Time and peak memory: the median of {_RUNS} processes on {threads} thread{'s' * (threads > 1)}, "
        f"with the files in the page cache. Measured by `python -m bench.start_up` on {jd.cpu().name}, "
        f"with jitdnn {jd.__version__} and ONNX Runtime {onnxruntime.__version__}."
    )
    report.publish(docs, SUITE, "\n".join(lines) + f"\n\n{report.paragraph(method)}\n")


if __name__ == "__main__":
    main()
