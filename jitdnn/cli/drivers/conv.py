"""Convolutions, and the windows over images that they share with pooling."""

import math
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import jitdnn as jd
from jitdnn.cli.arrays import Array, Operand, Shape, Tolerance
from jitdnn.cli.case import DRIVERS, Case, Timed, parameters_of
from jitdnn.cli.drivers.conv_descriptor import Descriptor
from jitdnn.cli.drivers.product import PREPARED, ProductCase, largest
from jitdnn.cli.flags import Flag, one_of, positive_integer
from jitdnn.cli.memory import require_memory

_WINOGRAD_ERROR = 2e-5  # of the largest sum
_LEAST_LARGEST_SUM = 4  # the operands make sums of about 1, which a post-op may hide
_WEIGHT_COPIES = 7  # in float32: a constant's, the reference's, and Winograd's transform
_WORKING_BYTES = 128 << 20  # the reference and the rival both work in parts
_IM2COL_ELEMENTS = 1 << 22


def _batch(text: str) -> Any:
    return None if text == "0" else positive_integer(text)


def _algorithm(text: str) -> str:
    """benchdnn says "wino". The library judges other names."""
    return "winograd" if text.lower() == "wino" else text.lower()


CHANNELS_LAST = Flag("--channels-last", "images are (N, *spatial, C)", note="channels last")
BATCH = Flag("--mb N", "replace every problem's batch, unless N is 0", _batch)
_ALGORITHM = Flag("--algorithm|--alg NAME", "auto, direct or winograd", _algorithm, "auto", note="{}")

_FORWARD, _DIRECTIONS = "fwd_d", ("fwd_d", "fwd_i", "fwd_b", "bwd_d", "bwd_w", "bwd_wb")
_DIRECTION = Flag(
    "--dir PASS",
    "FWD_D or FWD_I; FWD_B adds a bias; BWD_D is the input's gradient, and BWD_W or BWD_WB the weights'",
    one_of(*_DIRECTIONS),
    _FORWARD,
    note="{}",
)


class ImageCase(Case):
    """A primitive that slides a window over each image."""

    is_transposed = False

    def read_layer(self, is_pooling: bool = False) -> Shape:
        """Sets `layer`, `result` and the keywords for the window's steps, and gives the input's shape."""
        batch = f"mb{self.settings.mb}" if self.settings.mb else ""
        try:
            self.layer = layer = Descriptor.read(self.descriptor + batch, is_pooling, self.is_transposed)
        except ValueError as error:
            raise ValueError(f"{(self.descriptor or self.text)[:80]}: {error}") from None
        self.result = self._arranged(layer.batch, layer.outputs, *(axis.outputs for axis in layer.axes))
        self.keywords["stride"] = tuple(axis.stride for axis in layer.axes)
        self.keywords["padding"] = tuple(axis.window()[1] for axis in layer.axes)
        if any(axis.dilation > 1 for axis in layer.axes):
            if "dilation" not in self.parameters:
                raise ValueError(f"{self.descriptor}: {self.function} has no dilation: drop dd, dh and dw")
            self.keywords["dilation"] = tuple(axis.dilation for axis in layer.axes)
        padded = math.prod(axis.inputs + sum(axis.window()[1]) for axis in layer.axes)
        self.padded_size = layer.inputs * padded  # of one image
        return self._arranged(layer.batch, layer.inputs, *(axis.inputs for axis in layer.axes))

    def set_operands(self, x: Operand, *others: Operand) -> None:
        crops = self._arranged(slice(None), slice(None), *(axis.window()[0] for axis in self.layer.axes))
        self.operands = [replace(x, view=itemgetter(crops)), *others]
        # A plan lists its tasks, so it grows with the problem, even where the operands are not made.
        require_memory((sum(each.size for each in self.operands) + math.prod(self.result)) * x.dtype.itemsize)

    def channels_first(self, x: Array) -> Array:
        return np.moveaxis(x, -1, 1) if self.settings.channels_last else x

    def windows(self, image: Array, outside: float = 0) -> Array:
        """A view of shape (channels, *outputs, *taps), of a padded copy."""
        axes = self.layer.axes
        padded = np.pad(image, [(0, 0), *(axis.window()[1] for axis in axes)], constant_values=outside)
        every = sliding_window_view(
            padded, tuple(axis.span for axis in axes), tuple(range(1, image.ndim)), writeable=True
        )
        steps = [1, *(axis.stride for axis in axes), *(axis.dilation for axis in axes)]
        return every[tuple(slice(None, None, step) for step in steps)]

    def _arranged(self, batch: Any, channels: Any, *spatial: Any) -> tuple[Any, ...]:
        return (batch, *spatial, channels) if self.settings.channels_last else (batch, channels, *spatial)


class ConvCase(ImageCase, ProductCase, primitive="conv"):
    grammar = (
        "A problem is keys and numbers, as in g1mb1ic64ih56oc64kh3ph1: groups, batch, channels in and out, "
        "then the input, output, kernel, stride, padding and dilation (from 0) of d, h and w."
    )
    default_batch = """
        --prepared --channels-last
        mb1ic3ih224oc32kh3sh2ph1  mb1ic64ih56oc64kh3ph1  mb1ic256ih14oc256kh3ph1  mb1ic64ih56oc128kh3sh2ph1
        mb1ic512ih28oc128kh1  g96mb1ic96ih56oc96kh3ph1  g32mb1ic256ih28oc256kh3ph1
        --reset --prepared
        mb1ic64ih56oc64kh3ph1
    """
    own_flags: ClassVar[Sequence[Flag]] = PREPARED, CHANNELS_LAST, _ALGORITHM, _DIRECTION, BATCH
    bytes_per_result = 28

    def read(self) -> None:
        x, layer = self.read_layer(), self.layer
        w = layer.outputs, layer.inputs // layer.groups, *(axis.taps for axis in layer.axes)
        self._choose_function()
        self.keywords["groups"] = layer.groups
        if self.function == "conv":
            self.set_operands(*self.read_product(x, w, math.prod(w[1:]), layer.outputs))
        elif self.function == "conv_transpose":
            grad, kept = self.result, [len(range(axis.inputs)[axis.window()[0]]) for axis in layer.axes]
            self.result = self._arranged(layer.batch, layer.inputs, *kept)
            self.keywords["output_padding"] = tuple(axis.spare for axis in layer.axes)
            self.operands = self.read_product(grad, w, math.prod(w) // layer.inputs, layer.inputs)
            require_memory(math.prod(grad) + math.prod(self.result))
        else:
            grad, self.result, self.keywords["w_shape"] = self.result, w, w
            self.set_operands(*self.read_product(x, grad, math.prod(grad) // layer.outputs, 1))
        self.constant = "w" if self.settings.prepared and "w" in self.parameters else None
        self.operations = 2 * layer.batch * w[0] * w[1] * math.prod(axis.products() for axis in layer.axes)
        copies = self.padded_size + _WEIGHT_COPIES * math.prod(w)
        self.extra_bytes = _WORKING_BYTES + copies * self.float_type.itemsize

    def _direction(self) -> str:
        return str(self.settings.dir)

    def _choose_function(self) -> None:
        direction = self._direction()
        if direction == "fwd_b":
            self.settings = Namespace(**vars(self.settings) | {"bias": True})
        if direction.startswith("bwd_w"):
            self.function = "conv_weight_grad"
        else:
            self.function = "conv" if self.is_transposed == (direction == "bwd_d") else "conv_transpose"
        self.parameters = parameters_of(self.function)
        if unknown := sorted({*self.keywords} - {*self.parameters}):
            raise ValueError(f"the gradient for the weights takes no --{unknown[0].replace('_', '-')}")

    def tolerance(self, expected: Array, plan: jd.Plan) -> Tolerance:
        """Winograd's transforms round. Post-ops can magnify that, and it can tip the result's rounding."""
        tolerance, settings = super().tolerance(expected, plan), self.settings
        if "winograd" not in plan.impl:
            return tolerance
        factors = [settings.scale, *(op[1] for op in settings.post_ops if op[0] in ("linear", "leaky_relu"))]
        gain = math.prod(max(1.0, abs(factor)) for factor in factors if isinstance(factor, float))
        error = _WINOGRAD_ERROR * max(largest(expected), gain * _LEAST_LARGEST_SUM)
        return Tolerance.last_place(expected.dtype, tolerance.absolute + error)

    def rival(self, expected: Array, *operands: Any) -> Timed:
        """numpy's best way: gather some rows' windows into a matrix, and multiply."""
        if self.function != "conv":
            return self._by_taps(*(each.astype(self.float_type) for each in operands))
        (x, w), groups, rank = operands, self.layer.groups, len(self.layer.axes)
        images = np.ascontiguousarray(self.channels_first(x), self.float_type)
        filters = w.astype(self.float_type, copy=False).reshape(groups, len(w) // groups, -1)
        height, *rest = (axis.outputs for axis in self.layer.axes)
        width, terms = math.prod(rest), filters.shape[-1]
        rows = max(1, _IM2COL_ELEMENTS // (groups * terms * width))
        out = np.empty((*filters.shape[:2], height * width), self.float_type)

        def run() -> None:
            for windows in map(self.windows, images):
                for row in range(0, height, rows):
                    part = np.moveaxis(windows[:, row : row + rows], range(1, rank + 1), range(-rank, 0))
                    columns = part.reshape(groups, terms, -1)
                    np.matmul(filters, columns, out=out[..., row * width : (row + rows) * width])

        return run

    def _by_taps(self, first: Array, second: Array) -> Timed:
        """numpy's way for a gradient: a matrix product for each tap."""
        layer, groups = self.layer, self.layer.groups
        taps = list(np.ndindex(*(axis.taps for axis in layer.axes)))

        def for_weights() -> None:
            for image, grad in zip(self.channels_first(first), self.channels_first(second), strict=True):
                windows, rows = self.windows(image), grad.reshape(groups, layer.outputs // groups, -1)
                for tap in taps:
                    np.matmul(rows, windows[(..., *tap)].reshape(groups, -1, rows.shape[2]).swapaxes(1, 2))

        def for_input() -> None:
            blank = self.channels_first(np.zeros((1, *self.result[1:]), self.float_type))[0]
            filters = np.moveaxis(
                second.reshape(groups, len(second) // groups, -1, len(taps)), (3, 2), (0, 2)
            ).copy()
            for grad in self.channels_first(first):
                windows = self.windows(blank)
                for tap, matrix in zip(taps, filters, strict=True):
                    products = matrix @ grad.reshape(groups, layer.outputs // groups, -1)
                    windows[(..., *tap)] += products.reshape(-1, *grad.shape[1:])

        return for_input if self.function == "conv_transpose" else for_weights


class TransposedCase(ConvCase, primitive="conv_transpose"):
    is_transposed = True
    grammar = (
        "A problem is written as for conv. Its input is the small image, as in mb1ic64ih16oc32kh4sh2ph1."
    )
    default_batch = """
        --prepared --channels-last
        mb1ic256ih16oc128kh4sh2ph1  mb1ic128ih56oc64kh2sh2  mb1ic64ih64oc3kh4sh2ph1
        mb1ic256iw200oc128kw16sw8pw4
    """


class WeightGradientCase(ConvCase, primitive="conv_weight_grad"):
    function = "conv"  # which it takes its flags from
    own_flags = PREPARED, CHANNELS_LAST, _ALGORITHM, BATCH

    def _direction(self) -> str:
        return "bwd_w"


DRIVERS["deconv"] = TransposedCase  # as benchdnn calls it
