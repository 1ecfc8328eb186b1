"""Elementwise functions: in the cache against PyTorch and numpy, and beyond it against a plain copy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np

import jitdnn as jd
from bench.suite import Contestant, Suite, aligned, ours
from jitdnn.cli.arrays import Array
from jitdnn.cli.flags import dtype_named
from jitdnn.cli.timing import python_loop

_NUMPY_VERSION = f"numpy {np.__version__}"
_ARITY = {"fma": 3, "fmax": 2}
_LARGE_BYTES = 256 << 20
_BLOCK = 1 << 16  # a large array repeats this many values, which spares the reference


def _call(name: str, operands: list[Array], out: Array, **options: str) -> Callable[[], Array]:
    if name in ("gelu", "relu"):
        return partial(jd.eltwise, *operands, [name], out=out, **options)
    return partial(getattr(jd, name), *operands, out=out, **options)


def _operands(name: str, type_name: str, size: int) -> list[Array]:
    values = np.random.default_rng(0).standard_normal((_ARITY.get(name, 1), size))
    if name == "exp2":  # elsewhere it may be more than the half unit off that the check allows
        values = np.round(values * 2) / 2
    return [aligned(row.astype(dtype_named("f32" if name == "cast" else type_name))) for row in values]


@dataclass(frozen=True)
class InCache:
    name: str
    type: str
    work: int  # elements

    @property
    def label(self) -> str:
        return f"{self.name} {self.type} {self.work}"

    def prepare(self) -> tuple[Array, list[Contestant]]:
        operands = _operands(self.name, self.type, self.work)
        expected = _call(self.name, operands, np.empty(self.work), isa="reference")()
        out = aligned(np.empty(self.work, dtype_named(self.type)))
        contestants = [ours(_call(self.name, operands, out), out)]
        if find_spec("torch"):
            contestants.append(_torch(self.name, operands, out))
        calls = {
            "fmax": partial(np.fmax, *operands, out=out),
            "exp2": partial(np.exp2, *operands, out=out),
            "cast": partial(np.copyto, out, *operands, casting="unsafe"),
        }
        if self.name in calls:
            contestants.append(Contestant("numpy", _NUMPY_VERSION, python_loop(calls[self.name]), out))
        return expected, contestants


def _torch(name: str, operands: list[Array], out: Array) -> Contestant:
    import torch

    x, *others, result = (
        torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
        for array in (*operands, out)
    )
    calls = {
        "fma": partial(torch.addcmul, *others[1:], x, *others[:1], out=result),
        "fmax": partial(torch.maximum, x, *others, out=result),
        "exp2": partial(torch.exp2, x, out=result),
        "gelu": partial(torch.nn.functional.gelu, x, out=result),
        "cast": partial(result.copy_, x),
    }
    return Contestant("PyTorch", f"PyTorch {torch.__version__}", python_loop(calls[name]), out)


@dataclass(frozen=True)
class BeyondCache:
    name: str
    type: str
    work = 2 * _LARGE_BYTES  # read and written

    @property
    def label(self) -> str:
        return f"{self.name} {self.type}"

    def prepare(self) -> tuple[Array, list[Contestant]]:
        (block,) = _operands(self.name, self.type, _BLOCK)
        right = _call(self.name, [block], np.empty_like(block), isa="reference")()
        x, expected = (np.tile(values, _LARGE_BYTES // block.nbytes) for values in (block, right))
        out = np.empty_like(x)
        copy = partial(np.copyto, out.view(np.uint8), expected.view(np.uint8))
        return expected, [
            ours(_call(self.name, [x], out), out),
            Contestant("copy", _NUMPY_VERSION, python_loop(copy), out),
        ]


SUITES = [
    Suite(
        "elementwise",
        "Half-precision elementwise functions",
        "Each is called from Python and writes into an existing array; `cast` starts from float32. "
        "PyTorch's nearest functions are `addcmul`, `maximum`, `exp2`, `gelu` and `copy_`. numpy has no fma "
        "and no gelu.",
        [
            InCache(name, type_name, size)
            for size in (1000, 100_000)
            for type_name in ("f16", "bf16")
            for name in ("fma", "fmax", "exp2", "gelu", "cast")
        ],
        unit="G elements/s",
    ),
    Suite(
        "elementwise-memory",
        "Elementwise functions beyond the cache",
        f"Each reads {_LARGE_BYTES >> 20} MiB and writes as much into an existing array. The copy is "
        "`np.copyto`, which always runs on one thread.",
        [
            BeyondCache(*problem)
            for problem in (
                ("abs", "f16"),
                ("neg", "bf16"),
                ("relu", "f32"),
                ("exp2", "f16"),
                ("exp2", "f32"),
            )
        ],
        unit="GB/s",
    ),
]
