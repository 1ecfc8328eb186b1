"""Convolutions with constant weights: against oneDNN, ncnn's Winograd kernels, and PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import numpy as np

import jitdnn as jd
from bench import onednn
from bench.suite import Contestant, Suite, aligned, allocating, empty, ours, random
from jitdnn.cli.arrays import Array

_FIRST, _LAST = (0, 3, 1, 2), (0, 2, 3, 1)  # transposes that move the channels there


class Geometry(NamedTuple):
    inputs: int
    side: int
    outputs: int
    taps: int
    stride: int = 1
    groups: int = 1
    batch: int = 1

    @property
    def padding(self) -> int:
        return self.taps // 2


PLAIN_3X3 = [
    Geometry(channels, side, channels, 3) for channels, side in ((64, 56), (128, 28), (256, 14), (512, 7))
]
PLAIN_3X3 += [Geometry(64, 224, 64, 3), Geometry(96, 35, 192, 3)]
LAYERS = [
    Geometry(3, 224, 64, 7, stride=2),  # a first layer
    *PLAIN_3X3,
    Geometry(128, 56, 128, 3, stride=2),
    Geometry(48, 35, 64, 5),
    Geometry(64, 56, 256, 1),
    Geometry(1024, 14, 256, 1),
    Geometry(512, 7, 2048, 1),
    Geometry(32, 112, 32, 3, groups=32),  # depthwise
    Geometry(144, 56, 144, 3, stride=2, groups=144),
    Geometry(384, 14, 384, 3, groups=384),
    Geometry(128, 56, 128, 3, groups=32),  # groups of four
]

Rival = Callable[
    [Geometry, Array, Array, Array], list[Contestant]
]  # given x, w and our result, channels first


@dataclass(frozen=True)
class Layer:
    geometry: Geometry
    rivals: Sequence[Rival]
    types: tuple[str, str, str] = ("f32", "f32", "f32")
    channels_last: bool = True

    @property
    def label(self) -> str:
        inputs, side, outputs, taps, stride, groups, batch = self.geometry
        text = (
            f"g{groups}" * (groups > 1)
            + f"mb{batch}" * (batch > 1)
            + f"ic{inputs}ih{side}oc{outputs}kh{taps}"
        )
        return text + f"sh{stride}" * (stride > 1) + f"ph{self.geometry.padding}" * (taps > 1)

    @property
    def work(self) -> int:
        inputs, side, outputs, taps, stride, groups, batch = self.geometry
        return 2 * batch * ((side - 1) // stride + 1) ** 2 * outputs * inputs // groups * taps**2

    def prepare(self) -> tuple[Array, list[Contestant]]:
        (inputs, side, outputs, taps, stride, groups, batch), rng = self.geometry, np.random.default_rng(0)
        x = random(rng, (batch, inputs, side, side), self.types[0])
        w = random(rng, (outputs, inputs // groups, taps, taps), self.types[1])
        window = {"stride": stride, "padding": self.geometry.padding, "groups": groups}
        expected = jd.conv(x.astype(float), w.astype(float), isa="reference", **window)
        out = empty(expected.shape, self.types[2])
        image, result = x, out
        if self.channels_last:
            image, result = (aligned(array.transpose(_LAST)) for array in (x, out))
            x, out = image.transpose(_FIRST), result.transpose(_FIRST)
        layer = jd.Conv(w, channels_last=self.channels_last, **window)
        others = (contestant for rival in self.rivals for contestant in rival(self.geometry, x, w, out))
        return expected, [ours(lambda: layer(image, out=result), out), *others]


def in_onednn(geometry: Geometry, x: Array, w: Array, out: Array, name: str = "oneDNN") -> list[Contestant]:
    loop = onednn.conv(x, w, out, geometry.stride, geometry.padding)
    return [Contestant(name, onednn.version(), loop, out)] if loop else []


def in_onednn_f32(geometry: Geometry, x: Array, w: Array, out: Array) -> list[Contestant]:
    x, out = (aligned(array.transpose(_LAST).astype(np.float32)).transpose(_FIRST) for array in (x, out))
    return in_onednn(geometry, x, w.astype(np.float32), out, "oneDNN f32")


def _torch(geometry: Geometry, x: Array, w: Array, out: Array) -> list[Contestant]:
    import torch

    arguments = torch.from_numpy(x), torch.from_numpy(w), None, geometry.stride, geometry.padding, 1
    version, conv2d = f"PyTorch {torch.__version__}", torch.nn.functional.conv2d
    return [allocating("PyTorch", version, lambda: conv2d(*arguments, geometry.groups))]


def _ncnn(geometry: Geometry, x: Array, w: Array, out: Array) -> list[Contestant]:
    import ncnn

    net, hint = (
        ncnn.Net(),
        f"-23330=4,3,{geometry.side},{geometry.side}",
    )  # from which it picks a Winograd size
    net.opt.num_threads, net.opt.use_bf16_storage = jd.get_num_threads(), False
    net.load_param_mem(
        f"7767517\n2 2\nInput x 0 1 x {hint},{geometry.inputs}\n"
        f"Convolution y 1 1 x y {hint},{geometry.outputs} 0={geometry.outputs} 1=3 4=1 6={w.size}\n"
    )
    with NamedTemporaryFile() as model:
        model.write(bytes(4) + w.tobytes())  # the zeros mean float32
        model.flush()
        net.load_model(model.name)
    plain = np.ascontiguousarray(x[0])
    image = ncnn.convert_packing(ncnn.Mat(plain), 16 if "avx512" in jd.cpu().isas else 8)

    def run() -> object:
        extractor = net.create_extractor()
        extractor.input("x", image)
        return extractor.extract("y", type=1)[1]  # left packed

    version = f"ncnn {ncnn.__version__}"
    return [allocating("ncnn", version, run, lambda y: np.array(ncnn.convert_packing(y, 1))[None])]


_COUNTED = (
    "The batch is 1. Work is counted as a direct convolution's, so Winograd's method can pass the CPU's peak."
)
_PACKED = f"{_COUNTED} Images have channels last, and both pack the weights before the clock starts."
_WIDENED = " oneDNN f32 works on float32 copies; a figure is missing where oneDNN has no optimised kernel."

SUITES = [
    Suite(
        "conv-f32",
        "float32 convolution",
        _PACKED,
        [Layer(each, [in_onednn]) for each in LAYERS],
    ),
    *(
        Suite(
            f"conv-{name}",
            f"{title} convolution",
            _PACKED + _WIDENED,
            [Layer(each, [in_onednn, in_onednn_f32], (name,) * 3) for each in LAYERS],
        )
        for name, title in (("bf16", "bfloat16"), ("f16", "float16"))
    ),
    Suite(
        "conv-int8",
        "uint8 by int8 convolution",
        _PACKED,
        [Layer(each, [in_onednn], ("u8", "s8", "s32")) for each in LAYERS],
        unit="Gop/s",
    ),
    Suite(
        "conv-winograd",
        "3x3 float32 convolution beside ncnn",
        f"{_COUNTED} ncnn has Winograd kernels too. It keeps its own packed layout; "
        "its Python binding copies the result once.",
        [Layer(each, [_ncnn]) for each in PLAIN_3X3],
    ),
    Suite(
        "conv-channels-first",
        "float32 convolution with channels first",
        f"{_COUNTED} `jd.Conv` packs its weights once, and writes into `out`. `torch.nn.functional.conv2d` "
        "can do neither.",
        [Layer(each, [_torch], channels_last=False) for each in LAYERS],
    ),
]
