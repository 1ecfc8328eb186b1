"""Random traced programs: lines of numpy, which must agree exactly, and networks, which the passes rearrange.

Half of them are traced with sizes, as a model is, so that a template serves their later shapes.
"""

from dataclasses import dataclass

import numpy as np

import jitdnn as jd
from jitdnn.graph.pipeline import OPTIONAL
from tests.jit.checking import assert_alike
from tests.jit.programs import Writer, is_exact
from tests.memory import ENDS, guarded
from tests.stress.layers import Network

_NETWORK_ERROR = {4: 3e-4, 8: 1e-10}  # of the largest value, by the bytes of a float


class Traced:
    """A function of source text, compiled when its first case is checked."""

    def __init__(self, draw, source, names):
        self.source, self._names, self._compiled = source, names, None
        self.skipped, self.has_sizes = [draw.choice(OPTIONAL)] * draw.chance(0.2), draw.chance(0.5)
        exec(source, names)

    def compiled(self, isa, threads):
        if not self._compiled:
            self._compiled = jd.jit(self._names["program"], isa=isa, threads=threads)
            self._compiled._traces.skipped = self.skipped
        return self._compiled._generalised() if self.has_sizes else self._compiled

    def describe(self, arguments):
        arrays = {f"x{number}": each for number, each in enumerate(arguments)} | self._names
        used = {name: x for name, x in arrays.items() if isinstance(x, np.ndarray) and name in self.source}
        lines = [f"{name}: {x.dtype} {x.shape} {x.strides}" for name, x in used.items()]
        return "\n".join([self.source, *lines, f"without {self.skipped}, with sizes: {self.has_sizes}"])


@dataclass
class Run:
    traced: Traced
    arguments: list
    expected: list  # the results, and then the arguments as numpy leaves them
    error: float = 0

    def __str__(self):
        return self.traced.describe(self.arguments)

    def check(self, draw, isa, threads):
        arguments = [guarded(each, draw.luck.choice(ENDS)) for each in self.arguments]
        draw.bytes_placed += 4 * sum(np.asarray(each).nbytes for each in self.expected)
        results = self.traced.compiled(isa, threads)(*arguments)
        for got, wanted in zip([*results, *arguments], self.expected, strict=True):
            assert (type(got), got.dtype, got.shape) == (type(wanted), wanted.dtype, wanted.shape)
            if self.error:
                wrong, largest = abs(got - wanted).max(initial=0), abs(wanted).max(initial=1)
                assert wrong <= self.error * largest, f"off by {wrong} in {largest}"
            elif got.tobytes() != wanted.tobytes():
                assert_alike(got, wanted, exact=True)


def _like(draw, array, lengths):
    """With other values, its axes in the same order and direction, and some lengths changed."""
    shape, order = [lengths.get(each, each) for each in array.shape], np.argsort(np.abs(array.strides))[::-1]
    values = draw.numbers.integers(-3, 4, [shape[axis] for axis in order])
    values = np.asarray(values > 0 if array.dtype == bool else values).astype(array.dtype)
    flips = [slice(None, None, -1 if stride < 0 else 1) for stride in array.strides]
    return values.transpose(np.argsort(order))[(*flips, ...)]


def program(draw):
    writer = Writer(draw, may_be_long=not draw.is_emulated and draw.chance(0.2))
    results = writer.write()
    traced = Traced(draw, writer.source(writer.lines, results), dict(writer.constants))
    lines = [compile(line, "program", "exec") for line in writer.lines]

    def expected(arguments):
        """None if numpy refuses these arguments, or if a step might round."""
        values = dict(zip(writer.parameters, map(guarded, arguments), strict=True))
        try:
            with np.errstate(invalid="raise"):
                for text, line in zip(writer.lines, lines, strict=True):
                    exec(line, writer.constants, values)
                    written = [values[text.split()[0]]] if text.split()[0] in values else values.values()
                    if not all(map(is_exact, written)):
                        return None
        except (TypeError, ValueError, IndexError, ArithmeticError):
            return None
        return [values[name] for name in (*results, *writer.parameters)]

    arguments, lengths, misses = writer.arguments, {}, 0
    while misses < 20:
        if wanted := expected(arguments):
            yield Run(traced, arguments, wanted)
        misses, lengths = (0, lengths) if wanted else (misses + 1, {})
        if draw.chance(0.15):
            length = draw.choice(writer.lengths)
            lengths = lengths | {length: draw.randint(length // 2, length + length // 2 + 2)}
        arguments = [_like(draw, each, lengths) for each in writer.arguments]


def network(draw):
    net = Network(draw)
    traced, shape = Traced(draw, net.source(), net.names), net.draw_shape()
    while True:
        x = draw.numbers.standard_normal(shape).astype(net.dtype)
        x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if net.is_transposed else x
        yield Run(traced, [x], [*net.names["program"](x, "reference"), x], _NETWORK_ERROR[x.itemsize])
        shape = net.draw_shape() if draw.chance(0.15) else shape
