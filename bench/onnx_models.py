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


def resnet50(weights: dict[str, Array]) -> bytes:
    """The graph that an exporter would write, from "images" of (1, 3, 224, 224) to logits."""
    from onnx import TensorProto, helper, numpy_helper

    nodes = []

    def node(kind: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(x: str, conv: str, norm: str, stride: int = 1) -> str:
        padding = weights[f"{conv}.weight"].shape[-1] // 2
        x = node("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[padding] * 4)
        parts = "weight", "bias", "running_mean", "running_var"
        return node("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = node("Relu", layer("images", "conv1", "bn1", stride=2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate((3, 4, 6, 3), 1):
        for index in range(depth):
            name, stride = f"layer{stage}.{index}", 1 + (stage > 1 and index == 0)
            y = node("Relu", layer(x, f"{name}.conv1", f"{name}.bn1"))
            y = node("Relu", layer(y, f"{name}.conv2", f"{name}.bn2", stride))
            if index == 0:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = node("Relu", node("Add", layer(y, f"{name}.conv3", f"{name}.bn3"), x))
    logits = node("Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet50",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, (1, 3, 224, 224))],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items() if array.ndim],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()
