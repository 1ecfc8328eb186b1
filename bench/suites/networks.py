"""Published ONNX files under `jd.load`, beside ONNX Runtime and OpenVINO."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import jitdnn as jd
from bench.suite import OUR_VERSION, OURS, Contestant, Suite, allocating
from jitdnn.cli.arrays import Array

Feed = dict[str, Array]


def _resnet(_: int) -> tuple[bytes, Feed]:
    from examples import resnet50_onnx

    return resnet50_onnx.export(), {"images": np.random.default_rng(0).standard_normal((1, 3, 224, 224), "f")}


def _minilm(length: int, file: str = "model") -> tuple[bytes, Feed]:
    from huggingface_hub import hf_hub_download

    from bench.onnx_models import MINILM

    tokens = np.random.default_rng(0).integers(1000, 30000, (1, length))
    feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}
    return Path(hf_hub_download(MINILM[0], f"onnx/{file}.onnx")).read_bytes(), feed


def _quantized_minilm(length: int) -> tuple[bytes, Feed]:
    return _minilm(length, "model_quantized")


def _piper(length: int) -> tuple[bytes, Feed]:
    from examples import speak

    phonemes, no_noise = np.random.default_rng(0).integers(1, 100, (1, length)), np.float32([0, 1, 0])
    feed = {"input": phonemes, "input_lengths": np.array([length]), "scales": no_noise}
    return speak.download().read_bytes(), feed


def _in_openvino(source: bytes, feed: Feed, threads: int) -> Contestant:
    """In float32, and compiled for these shapes alone, which is its fastest form."""
    sys.modules["openvino_telemetry"] = None  # or it would try to send usage reports
    import openvino

    graph = (core := openvino.Core()).read_model(source)
    graph.reshape({name: list(value.shape) for name, value in feed.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return allocating(
        "OpenVINO", f"OpenVINO {openvino.__version__.split('-')[0]}", lambda: request.infer(feed)[0]
    )


@dataclass(frozen=True)
class Network:
    label: str
    make: Callable[[int], tuple[bytes, Feed]]
    length: int = 0
    error: float = 1e-4  # of the largest result
    work = 10**9  # which makes the rate one of calls

    def prepare(self) -> tuple[Array, list[Contestant]]:
        import onnxruntime

        from bench import onnx_models

        (source, feed), threads = self.make(self.length), jd.get_num_threads()
        model, session = jd.load(source, strict=True), onnx_models.session(source, threads)
        contestants = [
            allocating(OURS, OUR_VERSION, lambda: model.run(None, feed)[0]),
            allocating(
                "ONNX Runtime", f"ONNX Runtime {onnxruntime.__version__}", lambda: session.run(None, feed)[0]
            ),
            _in_openvino(source, feed, threads),
        ]
        return session.run(None, feed)[0].astype(float), [replace(c, error=self.error) for c in contestants]


SUITES = [
    Suite(
        "networks",
        "ONNX models",
        "The batch is 1, and each library reads the same file.",
        [
            Network("ResNet-50", _resnet),
            Network("MiniLM, 16 tokens", _minilm, 16),
            Network("MiniLM, 128 tokens", _minilm, 128),
            Network(
                "MiniLM in int8, 128 tokens", _quantized_minilm, 128, 0.15
            ),  # rounding decides some codes
            Network("Piper speech, 50 phonemes", _piper, 50, 0.02),  # a waveform's phase drifts
        ],
        unit="inferences/s",
        races=6,
        has_chart=True,
    )
]
