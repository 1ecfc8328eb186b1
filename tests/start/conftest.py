import pytest

import jitdnn as jd
from jitdnn.ops import disk
from tests.levels import NATIVE


def restart():
    """Forgets what a new process would not know."""
    jd.cache_clear()
    disk._opened.cache_clear()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of a disk cache that is on, and not made yet."""
    if not NATIVE:
        pytest.skip("the reference has nothing to keep")
    monkeypatch.setenv("JITDNN_CACHE_DIR", str(tmp_path / "cache"))
    restart()
    yield tmp_path / "cache"
    restart()
