import pytest

import jitdnn as jd
from jitdnn.kernels.sparse import schedule
from jitdnn.kernels.sparse.problem import SparseBlocking


@pytest.fixture
def force(monkeypatch):
    """Overrides the cost model, which would take a large problem to choose blocks or prefetches."""

    def choose(width, depth, panel, passes=1):
        def by_rows(problem, profile, target):
            blocking = SparseBlocking(target.level, problem.sums, min(width, problem.n), depth, panel, passes)
            return schedule.SparseSchedule(blocking, 1e6, 1.0 * depth, problem.b.rows_are_dense, True)

        monkeypatch.setattr(schedule, "by_rows", by_rows)
        monkeypatch.setattr(schedule, "unrolled", lambda *_: None)
        jd.cache_clear()

    yield choose
    jd.cache_clear()
