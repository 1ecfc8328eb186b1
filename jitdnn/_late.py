"""The lock around imports that are put off until first use, which keep `import jitdnn` quick.

A child that was forked while another thread imported would wait for that module for ever.
So a fork waits for this lock first.
"""

import os
import threading

late_import = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=late_import.acquire, after_in_parent=late_import.release, after_in_child=late_import.release
    )
