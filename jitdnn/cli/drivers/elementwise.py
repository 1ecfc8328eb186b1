"""The elementwise functions. Each is a primitive of its own name."""

import numpy as np

from jitdnn.cli.arrays import Operand, Tolerance
from jitdnn.cli.case import Case, read_shape


class _ElementwiseCase(Case):
    grammar = "A problem is a shape, as in 65536 or 64x1024, or one for each operand, as in 64x1024:1024."
    default_batch = "1000 65536 2048x2048"
    arity = 1

    def read(self) -> None:
        shapes = list(map(read_shape, self.descriptor.split(":")))
        if len(shapes) not in (1, self.arity):
            raise ValueError(f"{self.function} has {self.arity} operands here, but got {len(shapes)} shapes")
        self.result = np.broadcast_shapes(*shapes)
        pairs = zip(shapes * (self.arity // len(shapes)), self.read_types(self.arity), strict=True)
        self.operands = [Operand(shape, dtype, bits=24, bound=4.0) for shape, dtype in pairs]


class FmaCase(_ElementwiseCase, primitive="fma"):
    arity = 3


class FminCase(_ElementwiseCase, primitive="fmin"):
    arity = 2


class FmaxCase(_ElementwiseCase, primitive="fmax"):
    arity = 2


class AbsCase(_ElementwiseCase, primitive="abs"): ...


class NegCase(_ElementwiseCase, primitive="neg"): ...


class Exp2Case(_ElementwiseCase, primitive="exp2"):
    error = Tolerance()


class CastCase(_ElementwiseCase, primitive="cast"): ...


class EltwiseCase(_ElementwiseCase, primitive="eltwise"):
    error = Tolerance(1e-5, 1e-5)

    def read(self) -> None:
        """The operands after the first are the arrays of "add" and "mul"."""
        self.arity = 1 + sum(op in ("add", "mul") for op in self.settings.post_ops)
        super().read()
        self.keywords |= {"post_ops": self.settings.post_ops, "post_args": self.operands[1:]}
        del self.operands[1:]
