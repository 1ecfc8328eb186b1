"""An ONNX model as the problem of a command: its options, and inputs to run it on."""

from __future__ import annotations

import argparse
import sys
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import jitdnn as jd
from jitdnn.cli.case import read_shape
from jitdnn.cli.flags import KEYWORD_FLAGS

if TYPE_CHECKING:
    from jitdnn.frontends.onnx.model import Model

_FLAGS = [flag for flag in KEYWORD_FLAGS if flag.key in ("fpmath", "accumulation", "ftz", "isa")]


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, shape = text.rpartition("=")
    try:
        return name, read_shape(shape)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _read_inputs(path: Path) -> dict[str, Any]:
    try:
        with np.lib.npyio.NpzFile(path) as archive:  # type: ignore[arg-type]
            return {name: np.asarray(array) for name, array in archive.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}; write it with np.savez(file, name=array)") from None


class ModelCase:
    grammar = (
        "An axis that no --shape gives has length 1, unless one that shares its name is given. "
        "Floats are drawn from 0 to 1, and integers are all 1, unless --inputs has them."
    )

    def __init__(self, path: str, settings: argparse.Namespace) -> None:
        self.path, self.settings = path, settings
        options = {key: getattr(settings, key) for key in ("threads", "strict", *(f.key for f in _FLAGS))}
        self.options = {key: value for key, value in options.items() if value is not None}

    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add(
            "--shape",
            type=_named_shape,
            action="append",
            default=[],
            metavar="INPUT=1x3x224x224",
            help="an input's shape; may be repeated",
        )
        add("--inputs", type=Path, metavar="FILE.npz", help="real inputs, by name")
        add("--strict", action="store_true", help="refuse a node that has no generated code")
        for flag in _FLAGS:
            flag.add_to(parser)

    def load(self, **options: Any) -> Model:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            model = jd.load(self.path, **self.options | options)
        for warning in () if options else caught:
            print(f"jitdnn: {warning.message}", file=sys.stderr)
        return model

    def feed(self, model: Model) -> dict[str, Any]:
        inputs = {each.name: each for each in model._inputs}
        feed = _read_inputs(self.settings.inputs) if self.settings.inputs else {}
        shapes = {name: array.shape for name, array in feed.items()}
        shapes |= {name or next(iter(inputs), ""): shape for name, shape in self.settings.shape}
        if unknown := shapes.keys() - inputs.keys():
            raise ValueError(f"the model has no input {min(unknown)!r}: it has {list(inputs)}")
        lengths = {
            axis: length
            for name, shape in shapes.items()
            for axis, length in zip(inputs[name].shape, shape, strict=False)
            if isinstance(axis, str)
        }
        rng = np.random.default_rng(0)
        for name in [name for name in inputs if name not in feed]:
            dtype = inputs[name].dtype
            if dtype is None or dtype.hasobject or not inputs[name].type.startswith("tensor"):
                raise ValueError(f"the input {inputs[name]} cannot be made up: give it with --inputs")
            usual = [
                axis if isinstance(axis, int) else lengths.get(axis or "", 1) for axis in inputs[name].shape
            ]
            shape = shapes.get(name, usual)
            feed[name] = (
                np.ones(shape, dtype) if dtype.kind in "biu" else rng.random(shape, np.float32).astype(dtype)
            )
        return feed

    def plan(self) -> jd.Plan:
        model = self.load()
        return jd.plan(model, **self.feed(model))


def title(path: str, feed: dict[str, Any]) -> str:
    shapes = [f"{name!r} {'x'.join(map(str, array.shape)) or 'scalar'}" for name, array in feed.items()]
    return ", ".join([Path(path).name, *shapes])
