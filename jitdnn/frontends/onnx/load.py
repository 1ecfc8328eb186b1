"""`load`: the public face. The `onnx` package and the operators are imported when it is first used."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..._late import late_import
from ..jit import jit

if TYPE_CHECKING:
    from onnx import ModelProto

    from .model import Model


def require_onnx() -> None:
    if not find_spec("onnx"):
        raise ModuleNotFoundError("ONNX models need the onnx extra: pip install 'jitdnn[onnx]'", name="onnx")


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
    compiled = jit(fpmath=fpmath, accumulation=accumulation, ftz=ftz, isa=isa, threads=threads)
    with late_import:
        require_onnx()
        from .model import Model
        from .source import Source

    return Model(Source(source), lambda stage: compiled(stage)._generalised(), strict)


load.__module__ = "jitdnn"
