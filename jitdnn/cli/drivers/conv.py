"""Convolutions, and the windows over images that they share with pooling."""

import math
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import jitdnn as jd
from jitdnn.cli.arrays import Array, Operand, Shape, Tolerance
from jitdnn.cli.case import Case, Timed
from jitdnn.cli.drivers.conv_descriptor import Descriptor
from jitdnn.cli.drivers.product import PREPARED, ProductCase, largest
from jitdnn.cli.flags import Flag, positive_integer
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


class ImageCase(Case):
    """A primitive that slides a window over each image."""

    def read_layer(self, is_pooling: bool = False) -> Shape:
        """Sets `layer`, `result` and the keywords for the window's steps, and gives the input's shape."""
        batch = f"mb{self.settings.mb}" if self.settings.mb else ""
        try:
            self.layer = layer = Descriptor.read(self.descriptor + batch, is_pooling)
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
        every = sliding_window_view(padded, tuple(axis.span for axis in axes), tuple(range(1, image.ndim)))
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
    own_flags = PREPARED, CHANNELS_LAST, _ALGORITHM, BATCH
    bytes_per_result = 28

    def read(self) -> None:
        x, layer = self.read_layer(), self.layer
        w = layer.outputs, layer.inputs // layer.groups, *(axis.taps for axis in layer.axes)
        self.set_operands(*self.read_product(x, w, math.prod(w[1:]), layer.outputs))
        self.keywords["groups"] = layer.groups
        self.constant = "w" if self.settings.prepared else None
        self.operations = 2 * layer.batch * w[0] * w[1] * math.prod(axis.products() for axis in layer.axes)
        copies = self.padded_size + _WEIGHT_COPIES * math.prod(w)
        self.extra_bytes = _WORKING_BYTES + copies * self.float_type.itemsize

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
