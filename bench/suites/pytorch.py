"""Attention and the gradients of convolution, beside PyTorch on the same memory."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import jitdnn as jd
from bench.suite import OUR_VERSION, OURS, Contestant, Suite, allocating, random
from jitdnn.cli.arrays import Array


def _beside(ours, theirs, arrays: list[Array]) -> tuple[Array, list[Contestant]]:
    """Both functions take the arrays. The right result is PyTorch's in float64."""
    import torch

    tensors = list(map(torch.from_numpy, arrays))
    return theirs(*[tensor.double() for tensor in tensors]).numpy(), [
        allocating(OURS, OUR_VERSION, partial(ours, *arrays)),
        allocating("PyTorch", f"PyTorch {torch.__version__}", partial(theirs, *tensors)),
    ]


@dataclass(frozen=True)
class Attention:
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    causal: bool = False

    @property
    def label(self) -> str:
        return (
            f"{self.heads}/{self.key_heads} heads, {self.queries}x{self.keys}x{self.width}"
            + ", causal" * self.causal
        )

    @property
    def work(self) -> int:
        return 4 * self.heads * self.queries * self.keys * self.width // (1 + self.causal)

    def prepare(self) -> tuple[Array, list[Contestant]]:
        from torch.nn.functional import scaled_dot_product_attention as fused

        rng, sizes = (
            np.random.default_rng(0),
            [(self.heads, self.queries), *[(self.key_heads, self.keys)] * 2],
        )
        arrays = [random(rng, (1, *size, self.width), "f32") for size in sizes]
        theirs = partial(fused, is_causal=self.causal, enable_gqa=self.heads != self.key_heads)
        return _beside(partial(jd.attention, causal=self.causal), theirs, arrays)


@dataclass(frozen=True)
class Gradient:
    of: str  # "x" or "w"
    inputs: int
    side: int
    outputs: int
    taps: int
    stride: int
    batch = 4

    @property
    def label(self) -> str:
        image = f"mb{self.batch}ic{self.inputs}ih{self.side}"
        return f"{self.of} of {image}oc{self.outputs}kh{self.taps}sh{self.stride}"

    @property
    def work(self) -> int:
        return 2 * self.batch * self.inputs * self.outputs * (self.side // self.stride * self.taps) ** 2

    def prepare(self) -> tuple[Array, list[Contestant]]:
        import torch

        rng, window = np.random.default_rng(0), {"stride": self.stride, "padding": (self.taps - 1) // 2}
        x, grad = (
            random(rng, (self.batch, side, side, channels), "f32").transpose(0, 3, 1, 2)
            for side, channels in ((self.side, self.inputs), (self.side // self.stride, self.outputs))
        )
        w = random(rng, (self.outputs, self.inputs, self.taps, self.taps), "f32")
        if self.of == "x":
            functions = jd.conv_transpose, torch.nn.functional.conv_transpose2d
            return _beside(*[partial(each, **window) for each in functions], [grad, w])
        return _beside(
            partial(jd.conv_weight_grad, w_shape=w.shape, **window),
            lambda x, grad: torch.nn.grad.conv2d_weight(x, w.shape, grad, **window),
            [x, grad],
        )


SUITES = [
    Suite(
        "attention",
        "Attention in float32",
        "PyTorch runs its fused kernel.",
        [
            Attention(12, 12, 256, 256, 32),
            Attention(12, 12, 384, 384, 64),
            Attention(16, 4, 768, 768, 128, causal=True),
            Attention(32, 8, 1, 1024, 128),
            Attention(8, 8, 1, 4000, 64),
        ],
    ),
    Suite(
        "gradients",
        "The gradients of convolution",
        "The images' memory has the channels last. Both libraries pack the weights on every call.",
        [
            Gradient(of, *layer)
            for layer in ((64, 32, 64, 3, 1), (192, 16, 192, 3, 1), (256, 24, 64, 1, 1), (64, 32, 128, 4, 2))
            for of in "xw"
        ],
    ),
]
