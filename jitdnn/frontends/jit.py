"""`jit`: the public face. The tracer and the passes are loaded when it is first used."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from .._late import late_import
from ..api.cpu import level_for, positive_threads
from ..api.options import parse_precision

if TYPE_CHECKING:
    from .numpy.jitted import Jitted


class TraceError(TypeError):
    """A function did something that `jit` cannot turn into a program."""

    __module__ = "jitdnn"


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    /,
    *,
    fpmath: str = "strict",
    accumulation: str = "strict",
    ftz: bool = False,
    isa: str | None = None,
    threads: int | None = None,
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Compiles a function or method that is written in numpy into one native call.

    It is traced once for each combination of its arguments' shapes, strides and types. Arrays, tensors,
    numpy's scalars and floats are run-time values. Other arguments, and the arrays that it closes over, are
    constants. `.clear()` forgets every trace and constant.

    fpmath, accumulation: as for `matmul`, for every product that does not give its own.
    ftz: products and convolutions take subnormals for zeros.
    isa: the CPU level to generate for; by default the best that this CPU has.
    threads: the most threads to use. The results do not depend on it.
    """
    with late_import:
        from .numpy.jitted import Jitted, Settings

    asked = {"fpmath": fpmath, "accumulation": accumulation, "ftz": ftz, "isa": isa, "threads": threads}
    most_threads = None if threads is None else positive_threads(threads)
    settings = Settings(parse_precision(fpmath, accumulation, ftz), level_for(isa), most_threads, asked)

    def compiled(given: Callable[..., Any]) -> Jitted:
        if not callable(given):
            raise TypeError(f"jit takes a function, not {type(given).__name__}")
        return Jitted(given, settings)

    return compiled if function is None else compiled(function)


jit.__module__ = "jitdnn"
