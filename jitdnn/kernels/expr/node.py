"""`Expr`: a typed graph of operations on one element of each operand. Python's operators build it.

    op                          types              meaning
    read                        any                an operand, known by the key in `value`
    constant                    any                the bits in `value`
    add sub mul neg abs         numbers            integers wrap around
    div sqrt fma                floats             rounded once; `fma_to_odd` rounds to odd
    min max                     numbers            the second operand if either is NaN, as x86 does
    minimum maximum             numbers            NaN if either is
    least greatest              floats             with -0 < +0; undefined for NaN
    and or xor not              any                on the bits
    shl shr                     numbers            by `value` places; `shr` copies an integer's sign
    shl_by shr_by               integers           by so many places, taken as unsigned
    floor_div                   integers           rounded down; anything if the divisor is 0
    round                       floats             to a whole number, in the direction in `value`
    == != < <= > >=  is_nan     numbers to bool
    select                      bool, any, any
    convert                     any to any         to nearest even; saturates; NaN gives the integer 0
    wrap                        integer to integer keeps the low bits
    bitcast                     any to any         the same bits
    exp log sin power fmod ...  floats             see `functions`
    reduce                      numbers            of a whole row, with the op named in `value`
    scan                        numbers            the same, of a row up to each element
    length                      floats             the number of elements in a row

Equal nodes are one object, so common subexpressions are shared, and a graph of any size is compared and
hashed at once. Nothing here recurses, so depth has no limit either.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from ...isa.types import BOOL, SIGNED, Type, bits_of

NEAREST, FLOOR, CEILING, TOWARDS_ZERO = range(0b1000, 0b1100)  # as the instructions number them
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

_nodes: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


def _operator(op: str, reflected: bool = False) -> Callable[[Expr, Term], Expr]:
    return (
        (lambda right, left: apply(op, left, right))
        if reflected
        else lambda left, right: apply(op, left, right)
    )


class Expr:
    __slots__ = ("__weakref__", "op", "operands", "type", "value")
    op: str
    type: Type
    operands: tuple[Expr, ...]
    value: Any

    def __new__(cls, op: str, type: Type, operands: tuple[Expr, ...] = (), value: Hashable = None) -> Expr:
        key = op, type, value, *map(id, operands)  # a node keeps its operands alive, and so their ids unique
        if (node := _nodes.get(key)) is None:
            node = object.__new__(cls)
            node.op, node.type, node.operands, node.value = op, type, operands, value
            _nodes[key] = node
        return node

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_operator(op, True) for op in ("add", "sub", "mul", "div"))
    __and__, __or__, __xor__ = map(_operator, ("and", "or", "xor"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __lshift__(self, places: int) -> Expr:
        return Expr("shl", self.type, (self,), places)

    def __rshift__(self, places: int) -> Expr:
        return Expr("shr", self.type, (self,), places)

    def __repr__(self) -> str:
        """Every node, on a line of its own."""
        numbers = {node: f"%{index}" for index, node in enumerate(walk([self]))}
        return "\n".join(
            f"{number} = {node.op}.{node.type} "
            + ", ".join(
                [*map(numbers.__getitem__, node.operands), *[repr(node.value)] * (node.value is not None)]
            )
            for node, number in numbers.items()
        )

    def convert(self, to: Type) -> Expr:
        return self if to is self.type else Expr("convert", to, (self,))

    def wrap(self, to: Type) -> Expr:
        return self.bitcast(to) if to.size == self.type.size else Expr("wrap", to, (self,))

    def bitcast(self, to: Type) -> Expr:
        if self.op == "constant" and to.size == self.type.size:
            return bits(self.value, to)
        return self if to is self.type else Expr("bitcast", to, (self,))

    def reduce(self, op: str) -> Expr:
        return Expr("reduce", self.type, (self,), op)

    def rebuilt(self, operands: Iterable[Expr]) -> Expr:
        return Expr(self.op, self.type, tuple(operands), self.value)


Term: TypeAlias = Expr | float  # a number takes the type of the expression beside it


def read(key: Hashable, element: Type) -> Expr:
    """An operand that is stored in a narrower type is widened as it is loaded."""
    return Expr("read", element, (), key)


def bits(pattern: int, element: Type) -> Expr:
    return Expr("constant", element, (), pattern % (2 * element.sign_bit))


def constant(number: float, element: Type) -> Expr:
    return bits(bits_of(number, element), element)


def _alike(terms: Sequence[Term]) -> tuple[Expr, ...]:
    element, *others = {term.type for term in terms if isinstance(term, Expr)}
    if others:
        raise TypeError(f"an expression mixes {element} and {others[0]}: convert one of them")
    return tuple(term if isinstance(term, Expr) else constant(term, element) for term in terms)


def apply(op: str, *terms: Term, value: Hashable = None) -> Expr:
    operands = _alike(terms)
    return Expr(op, BOOL if op in COMPARISONS or op == "is_nan" else operands[0].type, operands, value)


def select(condition: Expr, chosen: Term, otherwise: Term) -> Expr:
    choices = _alike((chosen, otherwise))
    return Expr("select", choices[0].type, (condition, *choices))


def fma(a: Term, b: Term, c: Term) -> Expr:
    return apply("fma", a, b, c)


def rounded(x: Expr, direction: int) -> Expr:
    return apply("round", x, value=direction)


def sign_bit(x: Expr) -> Expr:
    return x & bits(x.type.sign_bit, x.type)


def is_negative(x: Expr) -> Expr:
    """Whether its sign bit is set."""
    return x.bitcast(SIGNED[x.type.size]) < 0


def equal(x: Expr, y: Term) -> Expr:
    """Python's == stays the identity of nodes, so that they can be keys."""
    return apply("==", x, y)


def is_nan(x: Expr) -> Expr:
    return apply("is_nan", x)


class Routine(NamedTuple):
    """A long computation that is seldom needed, and is written once, out of line.

    Its arguments are reads 0, 1, ... It has state: the reads ("state", 0), ... which begin as `start`, and
    for each number of the table, read as "entry", become `step`. No step may read another's state.
    """

    name: str
    result: Expr
    start: tuple[Expr, ...] = ()
    step: tuple[Expr, ...] = ()
    table: tuple[float, ...] = ()


def rarely(condition: Expr, routine: Routine, arguments: Sequence[Expr], usual: Expr) -> Expr:
    """The routine's result where the condition holds. It runs only if some lane needs it."""
    return select(condition, Expr("call", usual.type, (condition, *arguments), routine), usual)


def at_least(x: Expr, bound: Term) -> Expr:
    """A NaN stays."""
    return apply("max", bound, x)


def at_most(x: Expr, bound: Term) -> Expr:
    """A NaN stays."""
    return apply("min", bound, x)


def walk(roots: Iterable[Expr], stops_at: Callable[[Expr], object] = lambda _: False) -> list[Expr]:
    """Each node once, after its operands. Those of a node at which it stops are left out."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if not stops_at(node):
                pending += [(operand, False) for operand in reversed(node.operands)]
    return order


def rewrite(roots: Sequence[Expr], rule: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
    """Applies `rule` to each node, once its operands have been rewritten."""
    new: dict[Expr, Expr] = {}
    for node in walk(roots):
        new[node] = rule(node.rebuilt(map(new.__getitem__, node.operands)))
    return tuple(new[root] for root in roots)


def substitute(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    new: dict[Expr, Expr] = {}
    for node in walk(roots, replacements.__contains__):
        new[node] = replacements.get(node) or node.rebuilt(map(new.__getitem__, node.operands))
    return tuple(new[root] for root in roots)
