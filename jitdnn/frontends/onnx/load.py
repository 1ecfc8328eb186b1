"""`load`: the public face. The reader and the operators are imported only if the disk cache cannot serve."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ..._late import collector_paused, late_import
from ...ops import disk
from ...runtime import log
from .cached import CachedFlow, Shelf, largest_source, only_call
from .interface import Interface
from .model import Model
from .origin import Origin
from .source import Source

if TYPE_CHECKING:
    from onnx import ModelProto

    from .stages import Flow


def require_onnx() -> None:
    if not find_spec("onnx"):
        raise ModuleNotFoundError(
            'ONNX models need the onnx extra: pip install "onnx>=1.19", '
            'or pip install ".[onnx]" in a checkout of jitdnn',
            name="onnx",
        )


def load(
    source: str | os.PathLike[str] | bytes | ModelProto,
    *,
    strict: bool = False,
    fpmath: str = "strict",
    accumulation: str = "strict",
    ftz: bool = False,
    isa: str | None = None,
    threads: int | None = None,
) -> Model:
    """An ONNX model of opset 7 or later, from a path, from bytes or from a `ModelProto`.

    Call the result with its inputs, by position or by name, or use it as ONNX Runtime's `InferenceSession`.

    strict: a node that has no generated code is a `NotImplementedError`. Otherwise it runs in
        `onnx.reference`, after one warning.

    The other options are those of `jit`.
    """
    require_onnx()
    options: dict[str, Any] = {
        "fpmath": fpmath,
        "accumulation": accumulation,
        "ftz": ftz,
        "isa": isa,
        "threads": threads,
    }
    shelf = _shelf(options)
    given = Source(source, largest_source() if shelf else 0)
    name, path = (given.path.name, given.path.absolute()) if given.path else ("model", None)
    model = partial(Model, name, partial(load, strict=strict, **options), Origin(given))
    if shelf and (interface := shelf.find(given)):
        cached = CachedFlow(shelf, interface, None, lambda: _read(shelf.source(path), options)[1])
        return model(interface, cached, cached.flow)
    interface, flow, declined = _read(given, options)
    if declined:
        if strict:
            raise NotImplementedError(
                f"no generated code for {declined}; strict=False would use onnx.reference"
            )
        warnings.warn(
            f"no generated code for {declined}: onnx.reference runs them", RuntimeWarning, stacklevel=2
        )
    elif shelf and only_call(flow, interface) and shelf.keep(given, interface):
        return model(interface, CachedFlow(shelf, interface, flow, lambda: flow), lambda: flow)
    return model(interface, flow.owned, lambda: flow)


def _shelf(options: Mapping[str, object]) -> Shelf | None:
    """Whoever asks for a log of each step gets one."""
    with contextlib.suppress(TypeError):  # `jit` will refuse that option, or else convert it
        if not (log.wants("dispatch") or log.wants("exec")) and (store := disk.store()):
            return Shelf(store, options)
    return None


def _read(source: Source, options: Mapping[str, Any]) -> tuple[Interface, Flow, str]:
    with collector_paused():
        with late_import:
            from .opening import read

        return read(source, options)


load.__module__ = "jitdnn"
