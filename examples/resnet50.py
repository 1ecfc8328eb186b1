"""Classify an image with ResNet-50 (timm/resnet50.a1_in1k). Every layer is a jitdnn call."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.numpy import load_file

import jitdnn as jd

MODEL, CLASS_NAMES = "timm/resnet50.a1_in1k", "microsoft/resnet-50"
PRECISIONS = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
SIDE, CROP = 224, 0.95
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

Weights = dict[str, np.ndarray]


def layer(
    weights: Weights, conv: str, norm: str, dtype: str, post_ops: list[str], stride: int = 1
) -> jd.Conv:
    """A convolution with its batch normalisation, which at inference is a scale and a bias."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    w = jd.cast(weights[f"{conv}.weight"], dtype)
    padding = w.shape[-1] // 2
    return jd.Conv(
        w, stride=stride, padding=padding, channels_last=True, scale=scale, bias=bias, post_ops=post_ops
    )


class Bottleneck:
    def __init__(self, weights: Weights, name: str, dtype: str, stride: int) -> None:
        self.narrow = layer(weights, f"{name}.conv1", f"{name}.bn1", dtype, ["relu"])
        self.filter = layer(weights, f"{name}.conv2", f"{name}.bn2", dtype, ["relu"], stride)
        self.widen = layer(weights, f"{name}.conv3", f"{name}.bn3", dtype, ["add", "relu"])
        self.shortcut = None
        if f"{name}.downsample.0.weight" in weights:
            self.shortcut = layer(weights, f"{name}.downsample.0", f"{name}.downsample.1", dtype, [], stride)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Adds to the residual in place, which keeps it in the cache."""
        residual = self.shortcut(x) if self.shortcut else x
        return self.widen(self.filter(self.narrow(x)), post_args=[residual], out=residual)


class ResNet50:
    def __init__(self, weights: Weights, dtype: str = "float32") -> None:
        self.dtype = dtype
        self.stem = layer(weights, "conv1", "bn1", dtype, ["relu"], stride=2)
        self.blocks = [
            Bottleneck(weights, f"layer{stage}.{index}", dtype, stride=2 if stage > 1 and not index else 1)
            for stage, depth in enumerate((3, 4, 6, 3), 1)
            for index in range(depth)
        ]
        self.head = jd.Matmul(
            b=jd.cast(weights["fc.weight"], dtype).T, bias=weights["fc.bias"], dtype="float32"
        )

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """From normalised (N, H, W, 3) images to (N, 1000) logits."""
        x = jd.max_pool(self.stem(jd.cast(images, self.dtype)), 3, stride=2, padding=1, channels_last=True)
        for block in self.blocks:
            x = block(x)
        return self.head(jd.avg_pool(x, x.shape[1:3], channels_last=True)[:, 0, 0])


def prepare(image: Image.Image) -> np.ndarray:
    side = int(SIDE / CROP)
    square = ImageOps.fit(
        ImageOps.exif_transpose(image).convert("RGB"), (side, side), Image.Resampling.BICUBIC
    )
    margin = (side - SIDE) // 2
    pixels = np.asarray(square)[None, margin : margin + SIDE, margin : margin + SIDE]
    return jd.eltwise(pixels, ["mul", "add"], post_args=[1 / 255 / DEVIATION, -MEAN / DEVIATION])


def load(folder: Path | None) -> tuple[Weights, dict[str, str]]:
    """The weights, and the classes' names if they come from the hub."""
    if folder:
        return load_file(folder / "model.safetensors"), {}
    from huggingface_hub import hf_hub_download

    names = json.loads(Path(hf_hub_download(CLASS_NAMES, "config.json")).read_bytes())["id2label"]
    return load_file(hf_hub_download(MODEL, "model.safetensors")), names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="by default, a drawing of the Mandelbrot set")
    parser.add_argument(
        "--weights", type=Path, metavar="FOLDER", help="with model.safetensors; default: the hub"
    )
    parser.add_argument("--precision", choices=PRECISIONS, default="f32")
    arguments = parser.parse_args()
    try:
        drawing = Image.effect_mandelbrot((SIDE, SIDE), (-2, -1.5, 1, 1.5), 50)
        images = prepare(Image.open(arguments.image) if arguments.image else drawing)
        weights, names = load(arguments.weights)
        model = ResNet50(weights, PRECISIONS[arguments.precision])
    except KeyError as error:
        parser.error(f"the weights are not those of {MODEL}: they lack {error}")
    except (OSError, SafetensorError) as error:
        parser.error(str(error))

    (chances,) = jd.softmax(model(images))
    for index in np.argsort(chances)[::-1][:5]:
        print(f"{chances[index]:6.1%}  class {index:<4}", names.get(str(index), ""), flush=True)
    start = time.perf_counter()
    model(images)
    print(f"A second image takes {(time.perf_counter() - start) * 1e3:.0f} ms.")


if __name__ == "__main__":
    main()
