"""Classify an image with ResNet-50, from an ONNX model."""

import argparse
import time
from pathlib import Path

import numpy as np

import jitdnn as jd

try:
    from PIL import Image, ImageOps
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}: in jitdnn\'s checkout, run pip install ".[examples]"') from None

if __package__:
    from . import resnet50_onnx
else:
    import resnet50_onnx

SIDE, CROP = 224, 0.95
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
FPMATH = {"f32": "strict", "bf16": "bf16", "f16": "f16"}


def prepare(image: Image.Image) -> np.ndarray:
    """Its middle, normalised, as (1, 3, SIDE, SIDE)."""
    side = int(SIDE / CROP)
    image = ImageOps.fit(
        ImageOps.exif_transpose(image).convert("RGB"), (side, side), Image.Resampling.BICUBIC
    )
    middle = slice(margin := (side - SIDE) // 2, margin + SIDE)
    return ((np.float32(image)[None, middle, middle] / 255 - MEAN) / DEVIATION).transpose(0, 3, 1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="by default, a drawing of the Mandelbrot set")
    parser.add_argument("--model", type=Path, metavar="FILE.onnx", help="any ImageNet classifier of 224x224")
    parser.add_argument(
        "--weights", type=Path, metavar="FOLDER", help="or timm's model.safetensors; default: the hub"
    )
    parser.add_argument("--precision", choices=FPMATH, default="f32", help="what operands may round to")
    arguments = parser.parse_args()
    try:
        drawing = Image.effect_mandelbrot((SIDE, SIDE), (-2, -1.5, 1, 1.5), 50)
        images = prepare(Image.open(arguments.image) if arguments.image else drawing)
        names = {} if arguments.model or arguments.weights else resnet50_onnx.class_names()
        model = jd.load(
            arguments.model or resnet50_onnx.export(arguments.weights), fpmath=FPMATH[arguments.precision]
        )
        if np.shape(logits := model(images))[:-1] != (1,):
            raise ValueError(f"the model is no classifier: its result has the shape {np.shape(logits)}")
        (chances,) = jd.softmax(logits)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    for index in np.argsort(chances)[::-1][:5]:
        print(f"{chances[index]:6.1%}  class {index:<4}", names.get(str(index), ""), flush=True)
    start = time.perf_counter()
    model(images)
    print(f"A second image takes {(time.perf_counter() - start) * 1e3:.0f} ms.")


if __name__ == "__main__":
    main()
