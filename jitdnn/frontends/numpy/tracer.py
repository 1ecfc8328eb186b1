"""`Tracer`: what a traced function gets in place of an array.

numpy hands every ufunc and function that meets one to its two hooks, which look them up in the tables here.
Like an array, a tracer is a view of some memory, which others may share. A write gives that a new version.

A float16 or bfloat16 that was computed is held in float32, and is rounded when it is stored or converted.
"""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Iterator
from enum import Enum, auto
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from ...api.arrays import Traced
from ...graph.nodes import Kind, Node
from ...graph.views import View
from ...isa.types import Type
from ...ops.op import Shape
from ...ops.run import Call
from ...reference.cast import type_of
from .trace import PlainArrayError, Trace, current, is_asked_by_user, refusal

DType = np.dtype[Any]
_F = TypeVar("_F", bound=Callable[..., Any])

HANDLERS: dict[str, Callable[..., Any]] = {}  # by the name of numpy's function, or of one of the hooks below

_METHODS = """all any argmax argmin clip cumprod cumsum diagonal dot max mean min prod ravel repeat round
squeeze std sum swapaxes take trace var"""
_OPERATORS = """add:add sub:subtract mul:multiply truediv:true_divide floordiv:floor_divide mod:remainder
pow:power matmul:matmul and:bitwise_and or:bitwise_or xor:bitwise_xor lshift:left_shift rshift:right_shift
divmod:divmod"""
_ONE_WAY = """lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal
neg:negative pos:positive abs:absolute invert:invert"""
# Where numpy's functions take `out` by position, and the parameters after it
_FROM_OUT_ON = {
    name: (place, ("out", *others.split()))
    for names, place, others in [
        ("sum prod", 3, "keepdims initial where"),
        ("max min amax amin", 2, "keepdims initial where"),
        ("any all ptp", 2, "keepdims"),
        ("mean", 3, "keepdims"),
        ("var std", 3, "ddof keepdims"),
        ("take", 3, "mode"),
        ("argmax argmin round around dot outer concatenate stack", 2, ""),
        ("cumsum cumprod clip", 3, ""),
    ]
    for name in names.split()
}
_PASS_AN_INT = "Use np.where to choose, or pass the value as an int or a bool, which are constants."


def implements(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        HANDLERS.update(dict.fromkeys(names or [function.__name__.rstrip("_")], function))
        return function

    return register


class Flavour(Enum):
    ARRAY = auto()
    SCALAR = auto()  # one of numpy's, which never changes
    FLOAT = auto()  # Python's, which takes the type of the array beside it


class Memory:
    def __init__(self, node: Node, trace: Trace) -> None:
        self.node, self.trace, self.is_argument = node, trace, node.kind is Kind.INPUT


class Tracer(Traced):
    __slots__ = ("_flavour", "_geometry", "_is_writeable", "_memory", "dtype")
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 100
    base, device = None, "cpu"

    def __init__(
        self,
        memory: Memory,
        geometry: View,
        dtype: DType,
        flavour: Flavour = Flavour.ARRAY,
        writeable: bool = True,
    ) -> None:
        self._memory, self._geometry, self.dtype = memory, geometry, dtype
        self._flavour, self._is_writeable = flavour, writeable

    @classmethod
    def new(cls, view: View, dtype: DType, may_be_scalar: bool = False) -> Tracer:
        """An array with memory of its own."""
        trace = current()
        if not view.is_whole or view.node.kind in (Kind.INPUT, Kind.UPDATE):
            view = trace.builder.copy(view)
        flavour = Flavour.SCALAR if may_be_scalar and not view.shape else Flavour.ARRAY
        return cls(Memory(view.node, trace), view, dtype, flavour)

    # For the handlers

    @property
    def _view(self) -> View:
        """Of its memory as it is now."""
        if self._memory.trace is not current():
            raise refusal("an array from another trace", "Return it from that jitted function instead.")
        return View(self._memory.node, *self._geometry[1:])

    @property
    def _type(self) -> Type:
        return type_of(self.dtype)

    @property
    def _is_weak(self) -> bool:
        return self._flavour is Flavour.FLOAT

    def _seen_as(self, view: View, writeable: bool = True) -> Tracer:
        """Another view of the same memory."""
        if self._flavour is not Flavour.ARRAY:
            return Tracer.new(view, self.dtype)
        return Tracer(self._memory, view, self.dtype, writeable=self._is_writeable and writeable)

    def _record(self, call: Call) -> Any:
        return HANDLERS["primitive"](call)

    # numpy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return HANDLERS["ufunc"](ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        prefix = "".join(each for each in ("linalg", "fft") if each in function.__module__.split("."))
        return _handled(f"{prefix}.{function.__name__}".lstrip("."), args, keywords)

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise refusal(
            "a conversion of a traced array to a plain one, as np.asarray, np.array and plain[traced] make",
            "Use np.stack to join traced values. To index or fill a plain array, make it a traced one first: "
            "np.asarray(table, like=x), or np.zeros(shape, like=x).",
            PlainArrayError,
        )

    def __bool__(self) -> NoReturn:
        raise refusal("a branch on a value that is only known at run time", _PASS_AN_INT)

    def __index__(self) -> NoReturn:
        raise refusal(
            "a size, a slice's bound or a Python index that is only known at run time",
            "Pass it as an int, which is a constant, or index with start + np.arange(count).",
        )

    def __float__(self, *args: Any) -> NoReturn:
        raise refusal(
            "a conversion to a Python number or list",
            "Keep it an array, with numpy's functions in place of math's, or convert the function's result. "
            "Close over a float that is an option, such as eps.",
            PlainArrayError,  # as when numpy sets an element
        )

    __int__ = __complex__ = __round__ = __trunc__ = __contains__ = item = tolist = tobytes = __float__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        raise refusal(f"an array's .{name}", "Do that outside the jitted function.")

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"

    def __format__(self, specification: str) -> str:
        return self.__float__() if specification else repr(self)

    # An array's attributes

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that the function's own `isinstance(x, np.ndarray)` takes the branch that it would untraced."""
        if not is_asked_by_user(sys._getframe(1)):
            return Tracer
        return np.ndarray if self._flavour is Flavour.ARRAY else float if self._is_weak else self.dtype.type

    @property
    def shape(self) -> Shape:
        return self._geometry.shape

    @property
    def strides(self) -> Shape:
        return tuple([stride * self.itemsize for stride in self._geometry.strides])

    @property
    def flags(self) -> SimpleNamespace:
        is_c, is_f = self._geometry.is_dense, self.T._geometry.is_dense
        return SimpleNamespace(
            writeable=self._is_writeable, c_contiguous=is_c, f_contiguous=is_f, forc=is_c or is_f
        )

    ndim: Any = property(lambda self: len(self.shape))
    size: Any = property(lambda self: math.prod(self.shape))
    itemsize: Any = property(lambda self: self.dtype.itemsize)
    nbytes: Any = property(lambda self: self.size * self.itemsize)
    real: Any = property(lambda self: self)
    T: Any = property(lambda self: self.transpose())
    mT: Any = property(lambda self: np.swapaxes(self, -1, -2))

    if TYPE_CHECKING:  # all the operators are added below

        def __sub__(self, other: Any) -> Any: ...

        __mul__ = __truediv__ = __sub__

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tracer]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Tracer:
        result: Tracer = HANDLERS["getitem"](self, key)
        return result

    def __setitem__(self, key: Any, values: Any) -> None:
        if self._flavour is not Flavour.ARRAY:
            raise TypeError("a scalar does not support item assignment")
        HANDLERS["setitem"](self, key, values)

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return _handled("reshape", (self, shape[0] if len(shape) == 1 else shape), keywords)

    def transpose(self, *axes: Any) -> Any:
        return _handled("transpose", (self, axes[0] if len(axes) == 1 else axes or None), {})

    def astype(
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Any:
        return HANDLERS["astype"](self, dtype, order=order, casting=casting, copy=copy)

    def copy(self, order: str = "C") -> Any:
        return self.astype(self.dtype, order)

    def __copy__(self, *memo: object) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__

    def flatten(self, order: str = "C") -> Any:
        return self.reshape(-1, order=order).copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def conj(self) -> Tracer:
        return self

    def setflags(self, write: bool) -> None:
        self._is_writeable &= write

    def view(self, dtype: Any = None) -> Tracer:
        if dtype is not None and np.dtype(dtype) != self.dtype:
            raise refusal(
                "a view as another type", "Use astype, or take the view outside the jitted function."
            )
        return self._seen_as(self._view)


def _handled(name: str, args: Any, keywords: dict[str, Any]) -> Any:
    if not (handler := HANDLERS.get(name)):
        raise refusal(
            f"np.{name}", "Call it outside the jitted function, or write it with those that jit lists."
        )
    place, names = _FROM_OUT_ON.get(name, (len(args), ()))
    if 0 < len(args) - place <= len(names):
        args, keywords = args[:place], dict(zip(names, args[place:], strict=False), **keywords)
    out = keywords.pop("out", None)
    try:
        result = handler(*args, **keywords)
    except TypeError:
        try:
            inspect.signature(handler).bind(*args, **keywords)
        except TypeError as error:
            raise refusal(f"np.{name} with these arguments ({error})", "Leave that argument out.") from None
        raise
    return result if out is None else HANDLERS["into"](out, result)


def _method(name: str) -> Callable[..., Any]:
    return lambda *args, **keywords: _handled(name, args, keywords)


def _operator(ufunc: np.ufunc, order: int = 1, in_place: bool = False) -> Callable[..., Any]:
    def operator(self: Tracer, *others: Any) -> Any:
        operands = (self, *others)[::order]
        if in_place and self._flavour is Flavour.ARRAY:
            return HANDLERS["ufunc"](ufunc, "__call__", operands, {"out": (self,)})
        if any(each is None or isinstance(each, str) for each in others):
            return NotImplemented
        result = HANDLERS["ufunc"](ufunc, "__call__", operands, {})
        if all(type(each) in (int, float, bool) or getattr(each, "_is_weak", False) for each in operands):
            for each in result if isinstance(result, tuple) else [result]:
                each._flavour = Flavour.FLOAT if each.dtype.kind == "f" else each._flavour
        return result

    return operator


for _name in _METHODS.split():
    setattr(Tracer, _name, _method(_name))
for _name, _ufunc in (pair.split(":") for pair in f"{_OPERATORS} {_ONE_WAY}".split()):
    setattr(Tracer, f"__{_name}__", _operator(getattr(np, _ufunc)))
for _name, _ufunc in (pair.split(":") for pair in _OPERATORS.split()):
    setattr(Tracer, f"__r{_name}__", _operator(getattr(np, _ufunc), order=-1))
    setattr(Tracer, f"__i{_name}__", _operator(getattr(np, _ufunc), in_place=True))
