"""Random programs, as source text.

Each line is tried on numpy as it is drawn, and kept if numpy takes it. Floats hold small multiples of a
quarter, so that no step rounds, and the comparison can be exact whatever is fused or reordered.
"""

import warnings

import numpy as np

import jitdnn as jd
from jitdnn.graph.pipeline import OPTIONAL
from tests.jit.checking import TYPES, check, whole
from tests.memory import guarded

_LENGTHS = [1, 2, 2, 3, 3, 4, 5, 8, 17, 33]
_LONG = [70, 300, 1100, 70_000]
_LARGEST = {"float64": 2**20, "float32": 2**11, "float16": 2**7, "bfloat16": 2**4}
_UNARY = (
    "np.negative np.abs np.square np.sign np.floor np.rint np.isnan np.logical_not np.invert np.copy np.flip"
)
_BINARY = "+ + + - - * * * // % < <= == != & | ^ << >>"
_FUNCTIONS = "np.maximum np.minimum np.fmax np.logical_and np.logical_xor np.fmod np.dot np.outer np.matmul"


class Writer:
    def __init__(self, chance, may_be_long):
        self.chance, self.lines, self.arguments = chance, [], []
        self.lengths = [chance.choice(_LENGTHS) for _ in range(2)]
        self.lengths.append(chance.choice(_LENGTHS + _LONG * may_be_long + [0]))
        self.types = [np.dtype("f4"), *chance.choices(TYPES, k=2)]
        self.values, self.constants = {}, {"np": np, "jd": jd}
        for number in range(chance.randint(1, 3)):
            self.arguments.append(array := self.array())
            self.values[f"x{number}"] = guarded(array)
        self.parameters = list(self.values)

    def array(self, shape=None):
        chance = self.chance
        shape = chance.sample(self.lengths, chance.randint(1, 3)) if shape is None else list(shape)
        order, steps = (
            chance.sample(range(len(shape)), len(shape)),
            [chance.choice([1, 1, 1, -1, 2]) for _ in shape],
        )
        if chance.random() < 0.6:
            order, steps = sorted(order), [1] * len(shape)
        room = [shape[axis] * abs(steps[axis]) for axis in order]
        array = whole(*room, dtype=chance.choice(self.types), seed=chance.randrange(99), low=-3, high=4)
        return array.transpose(np.argsort(order).astype(int))[
            (*(slice(None, None, step) for step in steps), ...)
        ]

    def name(self):
        names = list(self.values)
        return self.chance.choice(names[-2:] if self.chance.random() < 0.6 else names)

    def operand(self, beside):
        chance = self.chance
        if chance.random() < 0.7:
            return self.name()
        if chance.random() < 0.5:
            return chance.choice(["2", "1", "0", "-1", "3", "0.5", "-2.0", "True"])
        return self.constant(self.array(self.values[beside].shape[chance.randint(0, 2) :]))

    def constant(self, array):
        self.constants[name := f"c{len(self.constants)}"] = array
        return name

    def axes(self, x, several=True):
        rank = self.values[x].ndim
        if several and self.chance.random() < 0.3:
            return self.chance.choice(
                [None, tuple(self.chance.sample(range(rank), self.chance.randint(0, rank)))]
            )
        return self.chance.randint(-rank, max(rank - 1, 0))

    def key(self, x, fancy):
        chance, items = self.chance, []
        for length in self.values[x].shape[: chance.randint(1, 3)]:
            bounds = [chance.choice(["", "", chance.randint(-length, length)]) for _ in range(2)]
            choices = [":", f"{bounds[0]}:{bounds[1]}:{chance.choice([1, 1, 2, -1])}", "None", "1:", ":-1"]
            choices += [chance.randint(-length, max(length - 1, 0))]
            if fancy:
                places = whole(
                    *chance.choice([(3,), (2, 3), (2, 1), (19,)]), dtype="i8", low=-length, high=length or 1
                )
                choices += [self.constant(places), f"{self.name()}.astype('i4') % {length or 1}"] * 2
                choices += [f"{self.name()}.sum().astype('i8') % {length or 1}"]
            items.append(str(chance.choice(choices)))
        return ", ".join(items) or "..."

    def expression(self):
        chance, x = self.chance, self.name()
        y, shape, pick = (
            self.operand(x),
            self.values[x].shape,
            lambda words: self.chance.choice(words.split()),
        )
        keeps = f"keepdims={chance.random() < 0.5}"
        letters = "ijklmn"[: len(shape)]
        others = "".join(chance.choices("ijkp", k=np.ndim(self.values.get(y, self.constants.get(y)))))
        kept = "".join(
            chance.sample(sorted({*letters, *others}), chance.randint(0, len({*letters, *others})))
        )
        return chance.choice(
            [
                *[lambda: f"{x} {pick(_BINARY)} {y}"] * 6,
                lambda: f"{y} {pick(_BINARY)} {x}",
                lambda: f"{pick(_UNARY)}({x})",
                lambda: f"{pick(_FUNCTIONS)}({x}, {y})",
                lambda: f"{x} @ {self.constant(self.array([*shape[-1:], chance.choice(_LENGTHS)]))}",
                lambda: f"{x} @ {x}.swapaxes(-1, -2)",
                lambda: f"np.einsum('{letters},{others}->{kept}', {x}, {y})",
                lambda: f"np.where({self.name()} > 0, {x}, {y})",
                lambda: f"abs({x}).astype({self.constant(chance.choice(self.types))})",
                *[lambda: f"{x}.{pick('sum sum max min any all')}({self.axes(x)}, {keeps})"] * 2,
                lambda: f"{x} {pick('- * ==')} {x}.{pick('sum max')}({self.axes(x)}, keepdims=True)",
                lambda: f"{x}.{pick('argmax argmin')}({self.axes(x, False)}, {keeps})",
                lambda: f"{x}.cumsum({self.axes(x, False)})",
                *[lambda: f"{x}[{self.key(x, False)}]"] * 2,
                lambda: f"{x}[{self.key(x, True)}]",
                lambda: f"{x}[..., None] {pick('+ * <')} {y}",
                lambda: f"{x}.transpose({chance.sample(range(len(shape)), len(shape))})",
                lambda: (
                    f"{x}.reshape({chance.choice([-1, shape[::-1], (-1, *shape[-1:]), (*shape[:1], -1)])})"
                ),
                lambda: (
                    f"np.{pick('concatenate stack')}([{x}, {self.name()}, {x} * 2], {self.axes(x, False)})"
                ),
                lambda: f"np.roll({x}, {chance.randint(-3, 3)}, {self.axes(x)})",
                lambda: f"np.repeat({x}, {chance.randint(1, 3)}, {self.axes(x, False)})",
                lambda: f"np.tile({x}, {chance.choice([2, (2, 1), (1, 3)])})",
                lambda: f"np.pad({x}, {pick('1 (2,0) (1,3)')}, '{pick('constant edge reflect wrap')}')",
                lambda: f"np.{pick('zeros_like ones_like')}({x})",
            ]
        )()

    def statement(self):
        chance, x = self.chance, self.name()
        if chance.random() < 0.78:
            return f"v{len(self.values)} = {self.expression()}"
        y, key = self.operand(x), self.key(x, chance.random() < 0.3)
        return chance.choice(
            [
                f"{x}[{key}] = {y}",
                f"{x}[{key}] = {x}[{key}] * 2 + 1",
                f"{x}[{key}] += {y}",
                f"{x} {chance.choice('+-*')}= {y}",
                f"{x}[1:] = {x}[:-1] + {x}[1:]",
                f"{x}[...] = {self.expression()}",
                f"np.maximum({y}, {self.name()}, out={x})",
                f"{x}[{x} > 1] = 0",
            ]
        )

    def write(self):
        """Returns the names of the results."""
        length = self.chance.randint(1, 10)
        for _ in range(4 * length):
            if len(self.lines) < length:
                self.attempt(self.statement())
        return list(dict.fromkeys([list(self.values)[-1], self.name()]))

    def source(self, lines, results):
        body = [*lines, f"return [{', '.join(results)}]"]
        return f"def program({', '.join(self.parameters)}):\n" + "".join(f"    {line}\n" for line in body)

    def attempt(self, line):
        """Runs every line anew, since one that fails may have written something."""
        values = dict(zip(self.parameters, map(guarded, self.arguments), strict=True))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                warnings.filterwarnings("ignore", "overflow encountered in scalar")
                if not self.is_small(line):
                    return
                exec("\n".join([*self.lines, line]), dict(self.constants), values)
        except (TypeError, ValueError, IndexError, OverflowError, MemoryError, Warning):
            return
        if all(map(is_exact, values.values())):
            self.lines.append(line)
            self.values = values

    def is_small(self, line):
        """Two long operands might broadcast into something huge."""
        sizes = [np.size(value) for name, value in (self.values | self.constants).items() if name in line]
        return max(sizes, default=0) < 3000 or not any(
            word in line for word in ("outer", "swapaxes", "None", "astype('i4')", "einsum", "dot")
        )


def is_exact(value):
    if not isinstance(value, np.ndarray | np.generic) or value.size > 3_000_000 or value.ndim > 6:
        return False
    if value.dtype.name not in _LARGEST:
        return value.dtype.kind in "biu"
    wide = np.asarray(value, float)
    return np.abs(wide).max(initial=0) <= _LARGEST[value.dtype.name] and (wide * 4 % 1 == 0).all()


def run_program(chance, may_be_long=True, skipped=None, **options):
    results = (writer := Writer(chance, may_be_long)).write()
    source = writer.source(writer.lines, results)
    if skipped is None:
        skipped = [chance.choice(OPTIONAL)] if chance.random() < 0.3 else []
    exec(source, names := dict(writer.constants))
    try:
        check(names["program"], *writer.arguments, exact=True, skipped=skipped, **options)
    except Exception as error:
        arrays = zip(writer.parameters, writer.arguments, strict=True)
        used = [*arrays, *((name, value) for name, value in writer.constants.items() if name in source)]
        kinds = [f"{n}: {v.dtype} {v.shape} {v.strides}" for n, v in used if isinstance(v, np.ndarray)]
        raise AssertionError("\n".join([source, *kinds, f"{options}, without {skipped}"])) from error
