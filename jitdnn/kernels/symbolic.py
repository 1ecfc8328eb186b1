"""Sizes that stand for any value, so that one trace, and one plan, can serve many shapes.

A `Size` is a polynomial in the trace's symbols, with the value that it has this time. Sums, products and
quotients are sizes again. Whatever else asks about one gets this time's answer, and leaves a guard: the
condition on which the answer holds. `n > 4` leaves `n > 4` or `n <= 4`; `int(n)` leaves `n == 7`.

It is no subclass of int, whose value C code would read without leaving a guard.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Number, Real
from typing import Any, TypeVar

_N = TypeVar("_N")
Terms = dict[tuple[int, ...], int]  # the coefficient of each product of sizes, which are given by number

_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!="}


class Symbols:
    """A trace's sizes, each made just once, and its guards. The first sizes are the symbols themselves."""

    def __init__(self, values: Sequence[int], least_typical: int = 64) -> None:
        self.sizes: list[Size] = []
        self.guards: dict[str, None] = {}
        self.guards_inequality, self.is_planning = True, False
        self.results: dict[tuple[Any, ...], Any] = {}  # of arithmetic, which layers repeat
        self._known: dict[object, Size] = {}
        self.given = [
            self.opaque(f"given[{index}]", value, max(value, least_typical))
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

    def start_planning(self) -> None:
        """Planners too only miss a chance if sizes are unequal. And their floats are all estimates of
        time, which no result rests on: so a size that meets one is its typical value, with no guard.
        """
        self.guards_inequality, self.is_planning = False, True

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
            value = usual = 0
            for factors, count in terms.items():
                first = second = count
                for each in factors:
                    first, second = first * self.sizes[each].value, second * self.sizes[each].typical
                value, usual = value + first, usual + second
            self._known[key] = Size(self, terms, "", value, usual)
        return self._known[key]


def _comparison(sign: str, compare: Callable[[Any, Any], bool]) -> Callable[[Size, Any], bool]:
    def method(self: Size, other: Any) -> bool:
        if other is self:
            return compare(0, 0)
        if not isinstance(other, Size | int | Integral):
            if not isinstance(other, Real):
                return NotImplemented  # type: ignore[no-any-return]
            if self.symbols.is_planning or not math.isfinite(other):
                return bool(compare(self.typical, other))
        is_special = is_same(other, 0) or is_same(other, 1)
        if sign == "==" and self.symbols.is_planning and not is_special:
            return False
        holds = bool(compare(self.value, now(other)))
        relation = sign if holds else _OPPOSITES[sign]
        if relation != "!=" or self.symbols.guards_inequality or is_special:
            self.symbols.guards[f"{self.name} {relation} {name_of(other)}"] = None
        return holds

    return method


def _arithmetic(exact: Callable[[Any, Any], Any] | None, plain: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """The method, and its reflection. What has no `exact` form, or meets a float, works on the value."""

    def method(self: Size, other: Any, order: int = 1) -> Any:
        if exact and isinstance(other, Size | int | Integral):
            pair = (self, other if isinstance(other, Size) else int(other))[::order]
            if (result := self.symbols.results.get(key := (exact, *pair))) is None:
                result = self.symbols.results[key] = exact(*pair)
            return result
        if isinstance(other, Size | Number):
            return plain(*(self.typical if self.symbols.is_planning else int(self), other)[::order])
        return NotImplemented

    return method, lambda self, other: method(self, other, -1)


def _terms(number: Size | int) -> Terms:
    return number.terms if isinstance(number, Size) else {(): number}


def _symbols(first: Any, second: Any) -> Symbols:
    symbols: Symbols = (first if isinstance(first, Size) else second).symbols
    return symbols


def _sum(first: Any, second: Any, sign: int = 1) -> Any:
    terms = dict(_terms(first))
    for factors, count in _terms(second).items():
        terms[factors] = terms.get(factors, 0) + sign * count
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


def _floor(dividend: Any, divisor: Any) -> Any:
    values = now(dividend) // now(divisor), typical(dividend) // (typical(divisor) or 1)
    return _symbols(dividend, divisor).opaque(f"{name_of(dividend)} // {name_of(divisor)}", *values)


def _quotient(dividend: Any, divisor: Any) -> Any:
    """Planners seldom undo a division, so theirs are not worth taking apart."""
    if not _symbols(dividend, divisor).is_planning:
        return _long_division(dividend, divisor)
    if dividend is divisor and divisor:
        return 1
    if isinstance(divisor, int) and not any(count % divisor for count in dividend.terms.values()):
        return dividend.symbols.polynomial({each: count // divisor for each, count in dividend.terms.items()})
    return _floor(dividend, divisor)


def _divided(dividend: Any, divisor: Any) -> tuple[Any, Any]:
    return (quotient := dividend // divisor), dividend - quotient * divisor


def _long_division(dividend: Any, divisor: Any) -> Any:
    """For as long as the terms divide. What is left may need a size of its own."""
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
        more = _floor(rest, divisor)
    return quotient + more


class Size:
    """Equal polynomials are one object. That is all that a set or a dict sees of their equality."""

    __slots__ = ("_code", "name", "symbols", "terms", "typical", "value")

    def __init__(self, symbols: Symbols, terms: Terms, code: str, value: int, typical: int) -> None:
        self.symbols, self.terms, self._code, self.value, self.typical = symbols, terms, code, value, typical
        self.name = f"s{len(symbols.sizes)}"
        symbols.sizes.append(self)

    @property
    def code(self) -> str:
        """In terms of earlier sizes."""
        if self._code:
            return self._code
        products = [
            [f"{count}"] * (count != 1 or not factors) + [f"s{each}" for each in factors]
            for factors, count in self.terms.items()
        ]
        return " + ".join(map("*".join, products))

    __add__, __radd__ = _arithmetic(_sum, operator.add)
    __sub__, __rsub__ = _arithmetic(lambda first, second: _sum(first, second, -1), operator.sub)
    __mul__, __rmul__ = _arithmetic(_product, operator.mul)
    __divmod__, __rdivmod__ = _arithmetic(_divided, divmod)
    __floordiv__, __rfloordiv__ = _arithmetic(_quotient, operator.floordiv)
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
        self.symbols.guards[f"{self.name} == {name_of(self.value)}"] = None  # a planner's `==` leaves none
        return self.value

    def bit_length(self) -> int:
        bits = self.value.bit_length()
        _ = 1 << bits >> 1 <= abs(self) < 1 << bits
        return bits

    def __repr__(self) -> str:
        """For messages. It leaves no guard."""
        return str(self.value)


def name_of(number: Any) -> str:
    """In the code of the guards and the sizes."""
    if isinstance(number, Size):
        return number.name
    return f"({int(number) if isinstance(number, int | Integral) else float(number)})"


def now(number: _N) -> _N:
    """This time's value, with no guard."""
    return number.value if isinstance(number, Size) else number  # type: ignore[return-value]


def typical(number: _N) -> _N:
    """Its value when no symbol is small, with no guard: for a choice that affects speed alone."""
    return number.typical if isinstance(number, Size) else number  # type: ignore[return-value]


def is_same(first: Any, second: Any) -> bool:
    """Whether they are equal for any values, with no guard: for when "no" is a safe answer."""
    return first is second or (not is_symbolic((first, second)) and bool(first == second))


def are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """With a guard even in a planner: for when "no" would change the order of a sum."""
    if first == second:
        return True
    if not is_symbolic(both := (*first, *second)):
        return False
    if not next(each for each in both if isinstance(each, Size)).symbols.is_planning:
        return False
    gaps = list(map(operator.sub, first, second))
    return not any(sorted(gaps, key=lambda gap: isinstance(gap, Size)))  # an int settles it with no guard


def is_symbolic(numbers: Iterable[Any]) -> bool:
    return Size in map(type, numbers)


def _unguarded(code: str, function: Callable[[int, int], int]) -> Callable[[int, int], int]:
    """A function that compares two numbers, and is worked out anew for each shape."""

    def compared(first: Any, second: Any) -> Any:
        if type(first) is not Size and type(second) is not Size:
            return function(first, second)
        if type(first) is type(second) and type(gap := first - second) is not Size:
            return function(gap, 0) + second if function in (max, min) else function(gap, 0)
        numbers = function(now(first), now(second)), function(typical(first), typical(second))
        return _symbols(first, second).opaque(code.format(name_of(first), name_of(second)), *numbers)

    return compared


larger = _unguarded("larger({}, {})", max)
smaller = _unguarded("{0} if {0} < {1} else {1}", min)
exceeds = _unguarded("{} > {}", operator.gt)  # 1 or 0
equals = _unguarded("{} == {}", operator.eq)


def clipped(number: int, most: int) -> int:
    """To between 0 and that."""
    return smaller(larger(number, 0), most)


def repeats(count: int, least_bound: int) -> int:
    """How often to repeat something that a size counts. The repeats past that size must do nothing."""
    if not isinstance(count, Size):
        return count
    _ = count <= (bound := max(count.value, least_bound))
    return bound


class _Range:
    """Its ends may be sizes. Where a `range` would be empty, its length may be negative."""

    __slots__ = ("length", "start", "step", "stop")

    def __init__(self, start: int, stop: int, step: int) -> None:
        self.start, self.stop, self.step = start, stop, step
        self.length = (stop - start + step - 1) // step if step > 1 else stop - start

    def __bool__(self) -> bool:
        return self.length > 0


def between(start: int, stop: int, step: int = 1) -> range:
    """As `range`, for sizes too. Take its length with `count_of`."""
    if is_symbolic((start, stop)):
        return _Range(start, stop, step)  # type: ignore[return-value]
    return range(start, stop, step)


def count_of(part: Any) -> int:
    count: int = len(part) if type(part) is range else part.length
    return count
