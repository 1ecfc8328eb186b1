"""One call, and all that must hold of it."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from jitdnn.cli.arrays import Tolerance, mismatch, poisoned_like


@dataclass
class Case:
    function: Callable
    operands: dict  # by name, in order
    options: dict
    error: Tolerance = field(default_factory=Tolerance)  # before the result is rounded
    primitive: type | None = None  # the prepared form, if that is to be used
    constants: tuple[str, ...] = ()
    out_is_dense: bool = False
    is_invariant: bool = False  # an option of the prepared form alone
    oracle: Callable | None = None  # where the reference would share a mistake

    def __str__(self):
        arguments = (f"{name}={_describe(value)}" for name, value in (self.operands | self.options).items())
        prepared = f", prepared with {self.constants}" if self.primitive else ""
        return f"{self.function.__name__}({', '.join(arguments)}){prepared}"

    def bound(self, is_pickled=False, **settings):
        options = self.options | settings
        if not self.primitive:
            return partial(self.function, *self.operands.values(), **options)
        post_args = options.pop("post_args", None)
        options |= {"invariant": True} if self.is_invariant else {}
        primitive = self.primitive(**{name: self.operands[name] for name in self.constants}, **options)
        primitive = pickle.loads(pickle.dumps(primitive)) if is_pickled else primitive
        others = (value for name, value in self.operands.items() if name not in self.constants)
        return partial(primitive, *others, post_args=post_args)

    def check(self, draw, isa, threads):
        arrays = [*self.operands.values(), *self.options.values(), *self.options.get("post_args", ())]
        before = [(array, array.tobytes()) for array in arrays if isinstance(array, np.ndarray)]
        expected = self._expected()
        out, memory = draw.empty(expected.shape, expected.dtype, self.out_is_dense)

        poison, rarely = poisoned_like(expected), lambda: draw.luck.random() < 0.1

        def run(call):
            out[...] = poison
            call(out=out)
            return out.tobytes()

        call = self.bound(rarely(), isa=isa, threads=threads)
        bits = run(call)
        self._compare(out, expected)
        assert run(call) == bits, "a second call, through the fast entry, differs"
        if threads > 1 and rarely():
            assert run(self.bound(isa=isa, threads=1)) == bits, "one thread gives other bits"
        if rarely():
            self._compare(call(), expected)
        out.view(f"V{out.itemsize}")[...] = b"\xff" * out.itemsize
        assert (memory == 0xFF).all(), "bytes between the elements of out were written"
        assert all(array.tobytes() == bits for array, bits in before), "an operand was changed"
        self._call, self._out = call, out

    def check_again(self, draw):
        """With new values in the same memory. A prepared primitive has its own copy of the constants."""
        held = self.constants if self.primitive else ()
        draw.refill([value for name, value in self.operands.items() if name not in held])
        draw.refill(self.options.get("post_args", ()))
        self._call(out=self._out)
        self._compare(self._out, self._expected())

    def _expected(self):
        return (self.oracle or self.function)(*self.operands.values(), **self.options, isa="reference")

    def _compare(self, out, expected):
        assert (out.dtype, out.shape) == (expected.dtype, expected.shape)
        wrong = out.tobytes() != expected.tobytes() and mismatch(out, expected, self._tolerance(out.dtype))
        assert not wrong, f"{wrong}, in out={_describe(out)}"

    def _tolerance(self, dtype):
        """Any error can tip the last rounding."""
        absolute, relative = self.error.absolute, self.error.relative
        if not (absolute or relative):
            return self.error
        return Tolerance.last_place(dtype, absolute + 2.0**-24 * (dtype == np.float16), relative)


def _describe(value):
    if isinstance(value, np.ndarray):
        return f"<{value.dtype} {value.shape}, strides {value.strides}>"
    return f"[{', '.join(map(_describe, value))}]" if isinstance(value, list) else repr(value)[:200]
