"""Products with a sparse operand: a random one of some density, or the pattern of a file."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jitdnn as jd
from jitdnn.cli.arrays import Array, Make, Shape, placeholder, sample
from jitdnn.cli.case import Case, Trial, split_name
from jitdnn.cli.drivers import sparse_pattern as patterns
from jitdnn.cli.drivers.product import Product
from jitdnn.cli.flags import add_product_flags, positive_integer, short_name
from jitdnn.cli.memory import require_memory
from jitdnn.ops.sparse.formats import Compressed

_DESCRIPTOR = re.compile(":".join([r"([0-9]{1,9})x([0-9]{1,9})"] * 2))

Keywords = dict[str, Any]


class SparseCase(Case):
    grammar = (
        "A problem is MxK:KxN, as in 768x3072:3072x128, or a Matrix Market (.mtx, .mtx.gz) or .npz file, "
        "whose pattern is used."
    )
    default_batch = """
        --density=0.1 1024x1024:1024x64  --density=0.002 5000x5000:5000x32
        --prepared 5000x5000:5000x32 5000x5000:5000x1
        --density=0.1 1024x1024:1024x64  --sparse=b 64x768:768x1024
    """

    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group("operands").add_argument
        add("--density", type=_density, default=0.05, metavar="X", help="of a random matrix; default: 0.05")
        add("--width", type=positive_integer, default=64, metavar="N", help="vectors to multiply a file by")
        add("--sparse", choices=["a", "b"], default="a", help="the operand that is sparse; default: a")
        add("--prepared", action="store_true", help="analyse the sparse operand once, with jd.Matmul")
        add("--transpose", choices=["a", "b", "ab"], default="", help="store these operands column by column")
        add_product_flags(parser)

    def __init__(self, text: str, flags: argparse.Namespace) -> None:
        self._on_left: bool = flags.sparse == "a"
        self._is_prepared: bool = flags.prepared
        self._transposed: str = flags.transpose
        self._path: Path | None = None
        self.descriptor, self.name = split_name(text)
        if match := _DESCRIPTOR.fullmatch(self.descriptor):
            m, k, rows, n = map(int, match.groups())
            if k != rows:
                raise ValueError(f"{self.descriptor}: a has {k} columns but b has {rows} rows")
            self._entries: int = round(flags.density * k * (m if self._on_left else n))
            self.notes = [f"density={flags.density:g}"]
        else:
            self._path = _file(text)
            pattern = patterns.read_pattern(self._path)
            m, k, n = (*pattern.shape, flags.width) if self._on_left else (flags.width, *pattern.shape)
            self.descriptor, self.name, self._entries = f"{m}x{k}:{k}x{n}", self._path.name, len(pattern.data)
            self.notes = []
        self._shapes = {"a": (m, k), "b": (k, n)}
        self._result = m, n
        self._product = Product(flags)
        self.types = self._product.types()
        self.notes += ["sparse b"] * (not self._on_left) + ["prepared"] * self._is_prepared
        self.notes += [f"{operand}.T" for operand in self._transposed] + self._product.notes()
        self.operations = 2 * self._entries * (n if self._on_left else m)

    def plan(self) -> jd.Plan:
        require_memory(self._pattern_bytes())
        pattern, product = self._pattern(), self._product
        shapes, types = self._value_shapes(), (product.a_type, product.b_type)
        operands = self._operands(pattern, map(placeholder, shapes, types), _our_matrix)
        target, arguments, options = self._call(operands, *self._options(placeholder))
        return jd.plan(target, *arguments, **options)

    def trial_bytes(self) -> int:
        # The reference works in float64, and holds several arrays of the result's shape.
        per_result = 48 + 8 * self._product.post_arg_count()
        values = sum(map(math.prod, self._value_shapes()))
        return self._pattern_bytes() + 24 * values + per_result * math.prod(self._result)

    def trial(self) -> Trial:
        pattern, product, rng = self._pattern(), self._product, np.random.default_rng(0)
        outputs = pattern.lines() if pattern.lines_are_outputs(self._on_left) else pattern.indices
        values = product.operands(rng, *self._value_shapes(), terms=int(np.bincount(outputs, None, 1).max()))
        operands = self._operands(pattern, values, _our_matrix)
        keywords, post_args = self._options(lambda shape, dtype: sample(rng, shape, dtype, 8, 2.0))
        expected = jd.matmul(*operands, **{**keywords, **post_args, "isa": "reference"})
        target, arguments, options = self._call(operands, keywords, post_args)

        def bind(out: Array) -> Callable[[], object]:
            return partial(target, *arguments, out=out, **options)

        # scipy is given its best case: the bare product, in a type that it has.
        wide = product.float_type()

        def bind_rival() -> Callable[[], object]:
            a, b = self._operands(pattern, (each.astype(wide) for each in values), _scipy_matrix)
            return lambda: a @ b

        rival = "scipy" if product.a_type == product.b_type == wide else f"scipy {short_name(wide)}"
        plan = jd.plan(target, *arguments, **options)
        return Trial(plan, bind, expected, product.tolerance(expected), rival, bind_rival)

    @property
    def _sparse_name(self) -> str:
        return "a" if self._on_left else "b"

    def _pattern_bytes(self) -> int:
        lines = sum(self._shapes[self._sparse_name])
        return self._entries * patterns.BYTES_PER_ENTRY + lines * patterns.BYTES_PER_LINE

    def _pattern(self) -> Compressed:
        rows, columns = self._shapes[self._sparse_name]
        if self._path:
            pattern = patterns.read_pattern(self._path)
        else:
            pattern = patterns.random_pattern(np.random.default_rng(1), rows, columns, self._entries)
        return pattern.flipped() if self._sparse_name in self._transposed else pattern

    def _value_shapes(self) -> tuple[Shape, Shape]:
        """Of the arrays that hold a's values and b's."""
        a, b = (
            (self._entries,) if name == self._sparse_name else shape[:: -1 if name in self._transposed else 1]
            for name, shape in self._shapes.items()
        )
        return a, b

    def _operands(
        self, pattern: Compressed, values: Iterable[Array], matrix: Callable[[Compressed], Any]
    ) -> list[Any]:
        def operand(name: str, array: Array) -> Any:
            if name == self._sparse_name:
                return matrix(pattern._replace(data=array))
            return array.T if name in self._transposed else array

        return list(map(operand, "ab", values))

    def _options(self, make: Make) -> tuple[Keywords, Keywords]:
        """Those of a prepared primitive, and those of each call."""
        return self._product.keywords(self._result[1], make), self._product.post_args(self._result, make)

    def _call(
        self, operands: list[Any], keywords: Keywords, post_args: Keywords
    ) -> tuple[Any, list[Any], Keywords]:
        if not self._is_prepared:
            return jd.matmul, operands, keywords | post_args
        sparse, dense = operands if self._on_left else reversed(operands)
        return jd.Matmul(**{self._sparse_name: sparse}, **keywords), [dense], post_args


def _our_matrix(matrix: Compressed) -> object:
    rows, columns = matrix.shape
    return jd.CSR(*matrix[:3], (rows, columns)) if matrix.by_rows else jd.CSR(*matrix[:3], (columns, rows)).T


def _scipy_matrix(matrix: Compressed) -> object:
    sparse = patterns.scipy_module("sparse", "timing a sparse product")
    return (sparse.csr_array if matrix.by_rows else sparse.csc_array)(matrix[:3], matrix.shape)


def _file(text: str) -> Path:
    """A batch file quotes a path that holds spaces."""
    path = Path(text.strip('"'))
    if not path.is_file():
        raise ValueError(f"{text[:200]!r} is neither a file nor a problem such as 768x3072:3072x128")
    return path


def _density(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (density := float(text)) <= 1:
            return density
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")
