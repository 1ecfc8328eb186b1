"""Size classes: which problems share a kernel.

A kernel is chosen for the *nominal* problem of a class, whose sizes and strides are rounded up, and gets the
real ones from its task. K, N and the strides are compiled in only where that measurably pays: when B is
a packed constant, so that they never change, and when they are so small that loops would cost more than
the products. M is compiled in only for a stack (`for_stacks`).
"""

from ...isa.levels import Level
from ..epilogue import Strides
from ..target import Target
from .problem import MANY_ROWS, MatmulProblem

NEAR_ROWS, FAR_ROWS = 512, 4096  # stand for many rows, whose results do and do not fit in L2
RESIDENT_ROWS = 256  # for many that themselves stay in L2, while packed weights pass
ANY_ROWS, _MOST_OF_ANY = 63, 191  # stands for every M up to that, where a program's lengths vary

_RESIDENT_SHARE = 0.65  # of L2
_SHORT_ROW = 1024  # bytes of A, whose products are over before a far result's lines arrive
_LEAST_VARYING_K, _LEAST_VARYING_N, _VARYING_STRIDE = 127, 128, 1028
_MOST_TINY = 12  # K and N
_MOST_STACKED, _FEWEST_IN_A_STACK = 40, 48  # the sides and the number of the matrices
_ALIASING = 2048  # bytes: rows that are a multiple of this apart compete for the same sets of L1
_FAR_APART = 4096
_WHOLE_STEPS = 64  # bytes of K, of which AMX reads only multiples in place


def _rounded(size: int) -> int:
    return 1 << (size - 1).bit_length()


def nominal_rows(problem: MatmulProblem, target: Target) -> int:
    if (m := problem.m) < MANY_ROWS:
        return _rounded(m) if m <= 32 else 64
    is_far, row_bytes = m * problem.n * problem.out.type.size > target.l2, problem.k * problem.a.type.size
    if (
        problem.packing
        and target.core.has_slow_l3
        and m * row_bytes <= _RESIDENT_SHARE * target.l2
        and (row_bytes > _SHORT_ROW or not is_far)
    ):
        return RESIDENT_ROWS
    return FAR_ROWS if is_far else NEAR_ROWS


def is_one_of_many(problem: MatmulProblem, level: Level) -> bool:
    """Whether it is short enough to share one kernel with other lengths, which has tiles of every height."""
    return 1 < problem.m <= _MOST_OF_ANY and problem.k > 0 and "amx_tile" not in level.features


def for_any_length(problem: MatmulProblem, level: Level) -> MatmulProblem:
    """A transposed operand's strides follow the length. Without packed weights, K and N may too."""
    if problem.packing and not has_long_columns(problem):
        return problem._replace(m=ANY_ROWS, batch=())

    def stride(value: int, size: int) -> int:
        return value if value in (0, size) or not value % _ALIASING else _VARYING_STRIDE

    matrices = [
        Strides(each, stride(down, each.size), stride(across, each.size))
        for each, down, across in problem.matrices
    ]
    if problem.packing:
        return with_any_strides(problem._replace(matrices=tuple(matrices)), ANY_ROWS)
    k, n = max(problem.k, _LEAST_VARYING_K), max(problem.n, _LEAST_VARYING_N) if problem.n > 1 else 1
    return nominal(problem._replace(k=k, n=n, matrices=tuple(matrices)), ANY_ROWS, level)


def has_long_columns(problem: MatmulProblem) -> bool:
    others = problem.a, *problem.matrices[2:]
    return any(each.column_stride not in (0, each.type.size) for each in others)


def with_any_strides(problem: MatmulProblem, m: int) -> MatmulProblem:
    return problem._replace(m=m, matrices=_with_rounded_strides(problem), batch=(), has_any_strides=True)


def rows_in_class(nominal: int) -> range:
    """For fewer than MANY_ROWS."""
    if nominal == ANY_ROWS:
        return range(2, _MOST_OF_ANY + 1)
    return range(nominal // 2 + 1, nominal + 1 if nominal <= 32 else MANY_ROWS)


def is_specialised(problem: MatmulProblem) -> bool:
    m, k, n = problem[:3]
    if problem.packing or not k or max(k, n) <= _MOST_TINY:
        return True
    return (
        max(m, k, n) <= _MOST_STACKED
        and m > 1
        and any(axis.length >= _FEWEST_IN_A_STACK for axis in problem.batch)
    )


def _stride(stride: int, size: int) -> int:
    """It keeps what the choice depends on: the order of magnitude, and the alignment of the rows."""
    if stride == size or not stride:
        return stride
    if not stride % _ALIASING:
        return _FAR_APART
    return min(max(_rounded(abs(stride)), 128), _FAR_APART) + (4 if stride % 64 else 64)


def _with_rounded_strides(problem: MatmulProblem) -> tuple[Strides, ...]:
    return tuple(
        Strides(each, _stride(down, each.size), _stride(across, each.size))
        for each, down, across in problem.matrices
    )


def is_one_short_step(k: int, level: Level) -> bool:
    """AMX reads such rows in place only if its tiles are configured to their length, so K is compiled in."""
    return "amx_tile" in level.features and k < _WHOLE_STEPS and k % 8 == 0


def nominal(problem: MatmulProblem, m: int, level: Level) -> MatmulProblem:
    _, k, n, matrices, expr, _, _, zero_point, _ = problem
    columns = _rounded(n)
    if 32 < n <= 96 and 4 * n <= 3 * columns:  # a tile of three or of six vectors
        columns = 3 * columns // 4
    is_ragged = k > 2 and k * matrices[0].type.size % _WHOLE_STEPS != 0
    depth = k if is_one_short_step(k, level) else _rounded(k) - is_ragged
    return MatmulProblem(m, depth, columns, _with_rounded_strides(problem), expr, None, (), zero_point)
