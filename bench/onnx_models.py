"""The example networks in ONNX Runtime, which the tests compare with and the benchmarks race."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

from jitdnn.cli.arrays import Array

MINILM = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"  # an export of the same weights


def session(model: str | bytes, threads: int) -> Any:
    """With all graph optimisations, which is the default."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def minilm(threads: int) -> Callable[[Array, Array], Array]:
    """From tokens and their mask to each token's features."""
    from huggingface_hub import hf_hub_download

    model = session(hf_hub_download(*MINILM), threads)
    return lambda tokens, mask: model.run(
        None, {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    )[0]
