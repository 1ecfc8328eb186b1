"""Convolutions."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import jitdnn as jd
from jitdnn.cli.arrays import SIGNIFICAND_BITS, Array, Make, Shape, Tolerance, placeholder, sample
from jitdnn.cli.case import Case, Trial, split_name
from jitdnn.cli.drivers.conv_descriptor import Descriptor
from jitdnn.cli.drivers.product import Product
from jitdnn.cli.flags import add_product_flags, positive_integer, short_name
from jitdnn.cli.memory import require_memory

_WINOGRAD_ERROR = 2e-5  # of the largest sum
_LEAST_LARGEST_SUM = 4  # the operands make sums of about 1, which a post-op may hide
_WEIGHT_COPIES = 10  # in float32: the caller's, a constant's, the reference's, and Winograd's transform
_WORKING_BYTES = 128 << 20  # the reference and the rival both work in parts
_IM2COL_ELEMENTS = 1 << 22


class ConvCase(Case):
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

    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group("operands").add_argument
        add("--prepared", action="store_true", help="pack the weights once, with jd.Conv")
        add("--channels-last", "--channels_last", action="store_true", help="images are (N, *spatial, C)")
        add("--algorithm", "--alg", type=_algorithm, default="auto", help="auto, direct or winograd")
        add("--mb", type=_batch, default=0, metavar="N", help="replace every problem's batch, unless N is 0")
        add_product_flags(parser)

    def __init__(self, text: str, flags: argparse.Namespace) -> None:
        self.descriptor, self.name = split_name(text)
        self._prepared: bool = flags.prepared
        self._channels_last: bool = flags.channels_last
        self._algorithm: str = flags.algorithm
        self._product = product = Product(flags)
        try:
            self._layer = layer = Descriptor.read(self.descriptor + (f"mb{flags.mb}" if flags.mb else ""))
            self._x = self._arranged(layer.inputs, *(axis.inputs for axis in layer.axes))
            self._w = layer.outputs, layer.inputs // layer.groups, *(axis.taps for axis in layer.axes)
            self._result = self._arranged(layer.outputs, *(axis.outputs for axis in layer.axes))
            # A plan lists its tasks, so it grows with the problem, even where the operands are not made.
            require_memory(sum(map(math.prod, (self._x, self._w, self._result))) * product.a_type.itemsize)
        except ValueError as error:
            raise ValueError(f"{(self.descriptor or text)[:80]}: {error}") from None
        self.types = product.types()
        chosen = {"prepared": self._prepared, "channels last": self._channels_last}
        chosen |= {self._algorithm: self._algorithm != "auto", f"mb={flags.mb}": flags.mb != 0}
        self.notes = [note for note, is_set in chosen.items() if is_set] + product.notes()
        pairs = math.prod(axis.products() for axis in layer.axes)
        self.operations = 2 * layer.batch * math.prod(self._w[:2]) * pairs

    def _arranged(self, channels: int, *spatial: int) -> Shape:
        return (self._layer.batch, *((*spatial, channels) if self._channels_last else (channels, *spatial)))

    def plan(self) -> jd.Plan:
        product = self._product
        x, w = self._cropped(placeholder(self._x, product.a_type)), placeholder(self._w, product.b_type)
        target, operands, options = self._call(x, w, *self._options(placeholder))
        return jd.plan(target, *operands, **options)

    def trial_bytes(self) -> int:
        product, size = self._product, self._product.float_type().itemsize
        layer = self._layer
        padded = layer.inputs * math.prod(axis.inputs + sum(axis.window()[1]) for axis in layer.axes)
        return (
            _WORKING_BYTES
            + math.prod(self._x) * (product.a_type.itemsize + 4 + size)
            + padded * size
            + math.prod(self._w) * _WEIGHT_COPIES * size
            + math.prod(self._result) * (16 + size * (2 + product.post_arg_count()))
        )

    def trial(self) -> Trial:
        product, rng = self._product, np.random.default_rng(0)
        x, w = product.operands(rng, self._x, self._w, terms=math.prod(self._w[1:]))
        x = self._cropped(x)
        keywords, post_args = self._options(lambda shape, dtype: sample(rng, shape, dtype, 8, 2.0))
        expected = jd.conv(x, w, **{**keywords, **post_args, "isa": "reference"})
        target, operands, options = self._call(x, w, keywords, post_args)
        plan, tolerance = jd.plan(target, *operands, **options), product.tolerance(expected)
        blas_type = product.float_type()
        return Trial(
            plan,
            lambda out: partial(target, *operands, out=out, **options),
            expected,
            self._with_winograd_error(tolerance, expected) if "winograd" in plan.impl else tolerance,
            "numpy" if x.dtype == w.dtype == blas_type else f"numpy {short_name(blas_type)}",
            lambda: self._im2col(x.astype(blas_type, copy=False), w.astype(blas_type, copy=False)),
        )

    def peak(self, threads: int) -> float | None:
        return self._product.peak(threads)

    def _cropped(self, x: Array) -> Array:
        crops = [axis.window()[0] for axis in self._layer.axes]
        return x[tuple([slice(None)] * (1 if self._channels_last else 2) + crops)]

    def _options(self, make: Make) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords that are given when preparing, and those that are given at each call."""
        product, layer = self._product, self._layer
        keywords = product.keywords(layer.outputs, make) | {
            "stride": tuple(axis.stride for axis in layer.axes),
            "padding": tuple(axis.window()[1] for axis in layer.axes),
            "dilation": tuple(axis.dilation for axis in layer.axes),
            "groups": layer.groups,
            "channels_last": self._channels_last,
            "algorithm": self._algorithm,
        }
        return keywords, product.post_args(self._result, make)

    def _call(
        self, x: Array, w: Array, keywords: dict[str, Any], post_args: dict[str, Any]
    ) -> tuple[Any, tuple[Array, ...], dict[str, Any]]:
        if self._prepared:
            return jd.Conv(w, **keywords), (x,), post_args
        return jd.conv, (x, w), keywords | post_args

    def _im2col(self, x: Array, w: Array) -> Callable[[], None]:
        """numpy's best way: gather some rows' windows into a matrix, and multiply. Channels are first."""
        layer, rank = self._layer, len(self._layer.axes)
        images = np.ascontiguousarray(np.moveaxis(x, -1, 1)) if self._channels_last else x
        filters = w.reshape(layer.groups, layer.outputs // layer.groups, -1)
        padding = [(0, 0), *(axis.window()[1] for axis in layer.axes)]
        spans, spatial = [axis.span for axis in layer.axes], tuple(range(1, rank + 1))
        steps = [axis.stride for axis in layer.axes] + [axis.dilation for axis in layer.axes]
        first, *rest = (axis.outputs for axis in layer.axes)
        rows = max(1, _IM2COL_ELEMENTS // (layer.groups * filters.shape[-1] * math.prod(rest)))
        out = np.empty((*filters.shape[:2], first * math.prod(rest)), x.dtype)

        def run() -> None:
            for image in images:
                windows = sliding_window_view(np.pad(image, padding), tuple(spans), spatial)
                windows = windows[
                    (*[slice(None)] * (windows.ndim - len(steps)), *(slice(None, None, s) for s in steps))
                ]
                for row in range(0, first, rows):
                    part = np.moveaxis(windows[:, row : row + rows], spatial, range(-rank, 0))
                    columns = part.reshape(layer.groups, filters.shape[-1], -1)
                    np.matmul(
                        filters, columns, out=out[..., row * math.prod(rest) :][..., : columns.shape[-1]]
                    )

        return run

    def _with_winograd_error(self, tolerance: Tolerance, expected: Array) -> Tolerance:
        """Its transforms round. The post-ops can magnify that, and it can tip the result's own rounding."""
        product = self._product
        factors = [product.scale, *(op[1] for op in product.post_ops if op[0] in ("linear", "leaky_relu"))]
        gain = math.prod(max(1.0, abs(factor)) for factor in factors if isinstance(factor, float))
        largest = np.abs(expected, dtype=np.float64).max(initial=0, where=np.isfinite(expected))
        error = tolerance.absolute + _WINOGRAD_ERROR * max(float(largest), gain * _LEAST_LARGEST_SUM)
        if expected.dtype.kind in "iu":
            return Tolerance(error + 1)
        return Tolerance(error, 2.0 ** (1 - SIGNIFICAND_BITS[expected.dtype.name]))


def _algorithm(text: str) -> str:
    """benchdnn says "wino". The library judges other names."""
    return "winograd" if text.lower() == "wino" else text.lower()


def _batch(text: str) -> int:
    return 0 if text == "0" else positive_integer(text)
