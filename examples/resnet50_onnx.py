"""Makes the ONNX model that resnet50.py runs by default, from timm's weights and with no PyTorch."""

import json
from pathlib import Path

import numpy as np

try:
    from huggingface_hub import hf_hub_download
    from onnx import TensorProto, helper, numpy_helper
    from safetensors import SafetensorError
    from safetensors.numpy import load_file
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}: in jitdnn\'s checkout, run pip install ".[examples]"') from None

MODEL, CLASS_NAMES = "timm/resnet50.a1_in1k", "microsoft/resnet-50"


def class_names() -> dict[str, str]:
    return json.loads(Path(hf_hub_download(CLASS_NAMES, "config.json")).read_bytes())["id2label"]


def export(folder: Path | None = None) -> bytes:
    """From the folder's model.safetensors, or else the hub's."""
    path = folder / "model.safetensors" if folder else hf_hub_download(MODEL, "model.safetensors")
    try:
        return graph_of(load_file(path))
    except KeyError as error:
        raise ValueError(f"the weights are not those of {MODEL}: they lack {error}") from None
    except SafetensorError as error:
        raise ValueError(f"{path}: {error}") from None


def graph_of(weights: dict[str, np.ndarray]) -> bytes:
    """The graph that an exporter would write, from "images" of (batch, 3, 224, 224) to logits."""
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
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, ("batch", 3, 224, 224))],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items() if array.ndim],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()
