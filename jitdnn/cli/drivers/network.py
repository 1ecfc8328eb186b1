"""`softmax`, the norms, attention, pooling and `resize`. All but the last race the formula in numpy."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import SIGNIFICAND_BITS, Array, Operand, Tolerance
from jitdnn.cli.case import Case, Timed, read_shape
from jitdnn.cli.drivers.conv import BATCH, CHANNELS_LAST, ImageCase
from jitdnn.cli.flags import Flag, integer

_LEAST_FLOAT16 = 2.0**-24
_BYTES_PER_PIXEL = 24  # of the padded images, for the reference and the rival
_CEIL_MODE = Flag("--ceil-mode", "keep a last window that runs past the padding")
_EXCLUDE_PAD = Flag(
    "--exclude-pad",
    "leave the padding out of a mean",
    default=True,
    note="padding excluded",
    sets=("count_include_pad", False),
)


class _NetworkCase(Case):
    library = "numpy"

    @abstractmethod
    def formula(self, x: Array) -> object: ...

    def rival(self, expected: Array, *operands: Any) -> Timed:
        return partial(self.formula, operands[0].astype(self.float_type))

    def tolerance(self, expected: Array, plan: jd.Plan) -> Tolerance:
        """`error` is for work in float32, and shrinks with float64's last place."""
        if self.error is None:
            return Tolerance()
        scale = 2.0 ** (SIGNIFICAND_BITS["float32"] - SIGNIFICAND_BITS[self.float_type.name])
        absolute = self.error.absolute * scale + _LEAST_FLOAT16 * (expected.dtype == np.float16)
        return Tolerance.last_place(expected.dtype, absolute, self.error.relative * scale)


class SoftmaxCase(_NetworkCase, primitive="softmax"):
    grammar = "A problem is a shape, as in 12x128x128."
    default_batch = "1x1000 12x128x128 64x32000 --axis=1 8x21x64x64"
    error = Tolerance(relative=1e-5)

    def read(self) -> None:
        self.result = read_shape(self.descriptor)
        self.operands = [Operand(self.result, self.read_types(1)[0], bits=24, bound=4.0)]

    def formula(self, x: Array) -> object:
        powers = np.exp(x - x.max(self.settings.axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(self.settings.axis, keepdims=True)


class LayerNormCase(_NetworkCase, primitive="layer_norm"):
    grammar = "A problem is a shape, as in 128x768. A second one, as in 8x64x49:64x49, is the weight's."
    default_batch = "--weight --bias 1x768 128x768 2048x4096"
    error = Tolerance(2e-5, 2e-5)

    def read(self) -> None:
        shape, has_weight, weight = self.descriptor.partition(":")
        self.result, (dtype,) = read_shape(shape), self.read_types(1)
        self.operands = [Operand(self.result, dtype)]
        self._row = Operand(read_shape(weight) if has_weight else self.result[-1:], dtype)
        if has_weight or self.settings.weight:
            self.keywords["weight"] = self._row
        if self.settings.bias:
            self.keywords["bias"] = self._row

    def formula(self, x: Array) -> object:
        rows = x.reshape(-1, self._row.size or 1)
        centred = rows - rows.mean(1, keepdims=True)
        return centred / np.sqrt(np.square(centred).mean(1, keepdims=True) + 1e-5)


class RmsNormCase(LayerNormCase, primitive="rms_norm"):
    grammar = "A problem is a shape, as in 128x768."
    default_batch = "--weight 1x768 128x768 2048x4096"

    def read(self) -> None:
        self.result, (dtype,) = read_shape(self.descriptor), self.read_types(1)
        self.operands = [Operand(self.result, dtype)]
        if self.settings.weight:
            self.keywords["weight"] = Operand(self.result[-1:], dtype)

    def formula(self, x: Array) -> object:
        return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + 1e-6)


class AttentionCase(_NetworkCase, primitive="attention"):
    grammar = "A problem is the shape of q, and perhaps that of k and v, as in 32x1x64:8x2048x64."
    default_batch = "12x128x64 32x1x64:8x2048x64 --causal 8x1024x64"
    error = Tolerance(2e-5, 2e-5)
    own_flags = (
        Flag("--causal", "hide the keys after each query"),
        Flag("--mask", "add a value to each score"),
        Flag("--key-lengths N", "how many of the keys exist", integer),
    )

    def read(self) -> None:
        own, _, other = self.descriptor.partition(":")
        self.result, keys, types = read_shape(own), read_shape(other or own), self.read_types(3)
        self.operands = [
            Operand(*pair, bound=1.0) for pair in zip((self.result, keys, keys), types, strict=True)
        ]
        if self.settings.mask:
            self.keywords["mask"] = Operand(self.result[-2:-1] + keys[-2:-1], self.float_type)
        self.operations = 4 * math.prod(self.result + keys[-2:-1])
        self.extra_bytes = 12 * math.prod(self.result[:-1] + keys[-2:-1])

    def rival(self, expected: Array, *operands: Any) -> Timed:
        return partial(self.formula, *(each.astype(self.float_type) for each in operands))

    def formula(self, x: Array, *others: Array) -> object:
        k, v = others
        powers = np.exp(x.reshape(*k.shape[:-2], -1, x.shape[-1]) @ k.swapaxes(-1, -2) * x.shape[-1] ** -0.5)
        return powers / powers.sum(-1, keepdims=True) @ v


class MaxPoolCase(ImageCase, _NetworkCase, primitive="max_pool"):
    grammar = (
        "A problem is keys and numbers, as in mb1ic64ih112kh3sh2ph1: batch, channels, then the input, "
        "output, kernel, stride (1 by default), padding and dilation (from 0) of d, h and w."
    )
    default_batch = "mb1ic64ih112kh3sh2ph1 --channels-last mb1ic64ih112kh3sh2ph1 mb1ic2048ih7kh7"
    own_flags: ClassVar[Sequence[Flag]] = CHANNELS_LAST, BATCH, _CEIL_MODE
    bytes_per_result = 40
    reduction, outside = "max", -np.inf

    def read(self) -> None:
        self.set_operands(Operand(self.read_layer(is_pooling=True), self.read_types(1)[0]))
        axes = self.layer.axes
        self.keywords["kernel"] = tuple(axis.taps for axis in axes)
        self.keywords["padding"] = tuple(
            (each, each) if isinstance(each := axis.even_padding(), int) else each for axis in axes
        )
        self.operations = math.prod(self.result) * math.prod(self.keywords["kernel"])
        self.extra_bytes = self.layer.batch * self.padded_size * _BYTES_PER_PIXEL

    def formula(self, x: Array) -> object:
        reduce, taps = getattr(np, self.reduction), tuple(range(2 - x.ndim, 0))
        return [reduce(self.windows(image, self.outside), taps) for image in self.channels_first(x)]


class AvgPoolCase(MaxPoolCase, primitive="avg_pool"):
    own_flags = *MaxPoolCase.own_flags, _EXCLUDE_PAD
    error = Tolerance(relative=2**-22)
    reduction, outside = "mean", 0.0


class ResizeCase(Case, primitive="resize"):
    grammar = "A problem is the shape of x and the new size, as in 1x64x56x56:112x112."
    default_batch = "1x64x56x56:112x112 --mode=linear 1x64x56x56:112x112 --channels-last 1x56x56x64:112x112"
    own_flags = (
        Flag("--mode NAME", "nearest or linear", default="nearest", note="{}"),
        Flag("--align-corners", "keep the corner pixels' centres where they are"),
        CHANNELS_LAST,
    )

    def read(self) -> None:
        if ":" not in self.descriptor:
            raise ValueError(f"{self.descriptor[:80]!r} has no new size. {self.grammar}")
        shape, size = map(read_shape, self.descriptor.split(":", 1))
        size *= len(shape) - 2 if len(size) == 1 and len(shape) > 2 else 1
        self.operands, self.keywords["size"] = [Operand(shape, self.read_types(1)[0])], size
        self.result = (shape[0], *size, shape[-1]) if self.settings.channels_last else shape[:2] + size

    def tolerance(self, expected: Array, plan: jd.Plan) -> Tolerance:
        """A blend errs by a few last places of the largest value, which may tip an integer's rounding."""
        if self.settings.mode == "nearest":
            return Tolerance()
        error = (
            8 * float(np.finfo(self.float_type).eps) * float(np.abs(expected.astype(float)).max(initial=1))
        )
        return Tolerance.last_place(expected.dtype, error, 0)
