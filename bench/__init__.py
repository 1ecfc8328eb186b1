"""jitdnn beside other libraries. `python -m bench --help`, from the repository's root, says how to run it."""

import os

os.environ["JITDNN_CACHE_DIR"] = ""  # no timing may gain from an earlier process, unless it says so
