"""The example networks beside ONNX Runtime, on the same weights."""

from dataclasses import dataclass, replace

import numpy as np

import jitdnn as jd
from bench.suite import OUR_VERSION, OURS, Contestant, Suite, allocating
from jitdnn.cli.arrays import Array

_TOKENS = 128
_ERRORS = {"float32": 1e-4, "bfloat16": 0.05}  # of the largest result


@dataclass(frozen=True)
class Network:
    name: str
    dtype: str
    work = 10**9  # which makes the rate one of calls

    @property
    def label(self) -> str:
        return f"{self.name}, {self.dtype}"

    def prepare(self) -> tuple[Array, list[Contestant]]:
        import onnxruntime

        from bench import onnx_models
        from examples import minilm, resnet50_onnx

        rng, threads = np.random.default_rng(0), jd.get_num_threads()
        if self.name == "ResNet-50":
            source, inputs = resnet50_onnx.export(), [rng.standard_normal((1, 3, 224, 224), "f")]
            model = jd.load(source, fpmath="bf16" if self.dtype == "bfloat16" else "strict")
            session, feed = onnx_models.session(source, threads), {"images": inputs[0]}
            theirs = lambda: session.run(None, feed)[0]  # noqa: E731
        else:
            model, encode = minilm.MiniLM(minilm.load(None)[0], self.dtype), onnx_models.minilm(threads)
            inputs = [rng.integers(1000, 30000, (1, _TOKENS)), np.ones((1, _TOKENS), np.int64)]
            theirs = lambda: encode(*inputs).mean(axis=1)  # noqa: E731
        return theirs().astype(float), [
            replace(allocating(OURS, OUR_VERSION, lambda: model(*inputs)), error=_ERRORS[self.dtype]),
            allocating("ONNX Runtime", f"ONNX Runtime {onnxruntime.__version__}", theirs),
        ]


SUITES = [
    Suite(
        "networks",
        "Whole networks",
        f"The batch is one 224x224 image, or one sentence of {_TOKENS} tokens. The models are those of "
        "`examples/`, with their Python. ONNX Runtime optimises its graph, and always runs float32.",
        [Network(name, dtype) for dtype in _ERRORS for name in ("ResNet-50", "MiniLM")],
        unit="inferences/s",
    )
]
