"""Sizes that stand for any value, so that one trace can serve many shapes.

A `Size` is a polynomial in the trace's symbols, with the value that it has this time. Sums, products and
quotients are sizes again. Whatever else asks about one gets this time's answer, and leaves a guard: the
condition on which the answer holds. `n > 4` leaves `n > 4` or `n <= 4`; `int(n)` leaves `n == 7`.

It is no subclass of int, whose value C code would read without leaving a guard.
"""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

_N = TypeVar("_N")
Terms = dict[tuple[int, ...], int]  # the coefficient of each product of sizes, which are given by number

_LEAST_TYPICAL = 64
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!="}


class Symbols:
    """A trace's sizes, each made just once, and its guards. The first sizes are the symbols themselves."""

    def __init__(self, values: Sequence[int]) -> None:
        self.sizes: list[Size] = []
        self.guards: dict[str, None] = {}
        self.guards_inequality = True
        self._known: dict[object, Size] = {}
        self.given = [
            self.opaque(f"given[{index}]", value, max(value, _LEAST_TYPICAL))
            for index, value in enumerate(values)
        ]

    @contextmanager
    def in_passes(self) -> Iterator[None]:
        """A pass that finds two sizes unequal only misses a chance, so that needs no guard. Otherwise a
        length that happened to be the number of heads would be traced again. 0 and 1 are exceptions.
        """
        self.guards_inequality = False
        yield
        self.guards_inequality = True

    def opaque(self, code: str, value: int, typical: int) -> Size:
        """A size that is no polynomial in the others."""
        if code not in self._known:
            terms: Terms = {(len(self.sizes),): 1}
            size = self._known[code] = Size(self, terms, code, value, typical)
            self._known[frozenset(terms.items())] = size
        return self._known[code]

    def polynomial(self, terms: Terms) -> Any:
        """An int, if that is all it is."""
        terms = {factors: count for factors, count in terms.items() if count}
        if not any(terms):
            return terms.get((), 0)
        if (key := frozenset(terms.items())) not in self._known:
            products: list[list[Any]] = [
                [count, *[self.sizes[each] for each in factors]] for factors, count in terms.items()
            ]
            code = " + ".join(["*".join(map(name_of, each)) for each in products])
            numbers = [
                sum([math.prod([pick(x) for x in each]) for each in products]) for pick in (now, typical)
            ]
            self._known[key] = Size(self, terms, code, *numbers)
        return self._known[key]


def _comparison(sign: str, compare: Callable[[Any, Any], bool]) -> Callable[[Size, Any], bool]:
    def method(self: Size, other: Any) -> bool:
        if other is self:
            return compare(0, 0)
        if isinstance(other, float | np.floating) and not math.isfinite(other):
            return compare(0, other)
        if not isinstance(other, Size | int | float | np.integer | np.floating):
            return NotImplemented  # type: ignore[no-any-return]
        holds = bool(compare(self.value, now(other)))
        relation = sign if holds else _OPPOSITES[sign]
        if relation != "!=" or self.symbols.guards_inequality or is_same(other, 0) or is_same(other, 1):
            self.symbols.guards[f"{self.name} {relation} {name_of(other)}"] = None
        return holds

    return method


def _arithmetic(exact: Callable[[Any, Any], Any] | None, plain: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """The method, and its reflection. What has no `exact` form, or meets a float, works on the value."""

    def method(self: Size, other: Any, order: int = 1) -> Any:
        if exact and isinstance(other, Size | int | np.integer):
            return exact(*(self, other if isinstance(other, Size) else int(other))[::order])
        if isinstance(other, Size | int | float | np.number):
            return plain(*(int(self), other)[::order])
        return NotImplemented

    return method, lambda self, other: method(self, other, -1)


def _terms(number: Size | int) -> Terms:
    return number.terms if isinstance(number, Size) else {(): number}


def _symbols(first: Any, second: Any) -> Symbols:
    symbols: Symbols = (first if isinstance(first, Size) else second).symbols
    return symbols


def _sum(first: Any, second: Any) -> Any:
    terms = dict(_terms(first))
    for factors, count in _terms(second).items():
        terms[factors] = terms.get(factors, 0) + count
    return _symbols(first, second).polynomial(terms)


def _product(first: Any, second: Any) -> Any:
    terms: Terms = {}
    for left, count in _terms(first).items():
        for right, times in _terms(second).items():
            factors = tuple(sorted(left + right))
            terms[factors] = terms.get(factors, 0) + count * times
    return _symbols(first, second).polynomial(terms)


def _leading(number: Size | int) -> tuple[tuple[int, ...], int]:
    return max(_terms(number).items(), key=lambda term: (len(term[0]), term[0]))


def _divided(dividend: Any, divisor: Any) -> tuple[Any, Any]:
    """Long division, for as long as the terms divide. What is left may need a size of its own."""
    symbols, (factors, count) = _symbols(dividend, divisor), _leading(divisor)
    quotient, rest, pending = 0, 0, dividend
    while isinstance(pending, Size) or pending:
        own, times = _leading(pending)
        left = list(own)
        for each in factors:
            if each in left:
                left.remove(each)
        if len(left) + len(factors) == len(own) and times // count:
            part = symbols.polynomial({tuple(left): times // count})
            quotient, pending, times = quotient + part, pending - part * divisor, times % count
        kept = symbols.polynomial({own: times})
        rest, pending = rest + kept, pending - kept
    if not isinstance(divisor, Size) and not isinstance(rest, Size):
        more = rest // divisor
    elif isinstance(divisor, Size) and abs(guess := now(rest) // divisor.value) <= 1 and divisor > 0:
        more = guess  # as when an offset is taken apart into indices
        _ = 0 <= rest - more * divisor < divisor
    else:
        values = now(rest) // now(divisor), typical(rest) // (typical(divisor) or 1)
        more = symbols.opaque(f"{name_of(rest)} // {name_of(divisor)}", *values)
    return quotient + more, rest - more * divisor


class Size:
    """Equal polynomials are one object. That is all that a set or a dict sees of their equality."""

    __slots__ = ("code", "name", "symbols", "terms", "typical", "value")

    def __init__(self, symbols: Symbols, terms: Terms, code: str, value: int, typical: int) -> None:
        self.symbols, self.terms, self.code, self.value, self.typical = symbols, terms, code, value, typical
        self.name = f"s{len(symbols.sizes)}"
        symbols.sizes.append(self)

    __add__, __radd__ = _arithmetic(_sum, operator.add)
    __sub__, __rsub__ = _arithmetic(lambda first, second: _sum(first, -second), operator.sub)
    __mul__, __rmul__ = _arithmetic(_product, operator.mul)
    __divmod__, __rdivmod__ = _arithmetic(_divided, divmod)
    __floordiv__, __rfloordiv__ = _arithmetic(lambda *pair: _divided(*pair)[0], operator.floordiv)
    __mod__, __rmod__ = _arithmetic(lambda *pair: _divided(*pair)[1], operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(None, operator.truediv)
    __pow__, __rpow__ = _arithmetic(None, operator.pow)
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)
    __eq__ = _comparison("==", operator.eq)
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return _product(self, -1)

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        _ = self == self.value
        return self.value

    def __repr__(self) -> str:
        """For messages. It leaves no guard."""
        return str(self.value)


def name_of(number: Any) -> str:
    """In the code of the guards and the sizes."""
    return number.name if isinstance(number, Size) else f"({np.asarray(number).item()})"


def now(number: _N) -> _N:
    """This time's value, with no guard."""
    return number.value if isinstance(number, Size) else number  # type: ignore[return-value]


def typical(number: _N) -> _N:
    """Its value when no symbol is small, with no guard: for a choice that affects speed alone."""
    return number.typical if isinstance(number, Size) else number  # type: ignore[return-value]


def is_same(first: Any, second: Any) -> bool:
    """Whether they are equal for any values, with no guard: for when "no" is a safe answer."""
    return first is second or (not is_symbolic((first, second)) and bool(first == second))


def is_symbolic(numbers: Iterable[Any]) -> bool:
    return Size in map(type, numbers)


def larger(first: Any, second: Any) -> Any:
    """As `max`, with no guard."""
    if not isinstance(gap := first - second, Size):
        return first if gap > 0 else second
    values = max(now(first), now(second)), max(typical(first), typical(second))
    one, other = name_of(first), name_of(second)
    return gap.symbols.opaque(f"{one} if {one} > {other} else {other}", *values)


def as_size(number: Any) -> Any:
    """As `operator.index`, but a size stays one."""
    return number if isinstance(number, Size) else operator.index(number)


def selected(length: int, part: slice) -> tuple[int, int, int]:
    """The start, the count and the step of a slice of an axis."""
    if not is_symbolic((length, part.start, part.stop)):
        chosen = range(length)[part]
        return chosen.start, len(chosen), chosen.step
    step = range(0)[:: part.step].step
    ends = (0, length) if step > 0 else (length - 1, -1)

    def place(given: Any, default: int) -> int:
        if given is None:
            return default
        index = as_size(given)
        low, high = ends[:: 1 if step > 0 else -1]
        inside: int = min(max(index + length if index < 0 else index, low), high)
        return inside

    start, stop = map(place, (part.start, part.stop), ends)
    return start, max(-((start - stop) // step), 0), step


def parts_of(value: Any) -> tuple[Callable[[Any], Any], Sequence[Any]]:
    """What might hold sizes, and a function that makes such a value from a tuple of others."""
    kind: Any = type(value)
    if isinstance(value, tuple):
        return tuple if kind is tuple else partial(tuple.__new__, kind), value
    if kind is partial:
        return lambda parts: partial(*parts, **value.keywords), (value.func, *value.args)
    if hasattr(kind, "__dataclass_fields__") and kind.__dataclass_params__.frozen:
        return lambda parts: kind(*parts), [getattr(value, field.name) for field in dataclasses.fields(value)]
    return tuple, ()


def as_now(value: _N) -> _N:
    """With this time's value for each size in it."""
    if isinstance(value, Size):
        return now(value)
    make, parts = parts_of(value)
    new = tuple(map(as_now, parts))
    return value if all(map(operator.is_, parts, new)) else make(new)
