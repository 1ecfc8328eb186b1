"""The module that speaks to this operating system. `portable` has only what the reference needs."""

import sys

if sys.platform == "linux":
    from . import linux as system
elif sys.platform == "win32" and sys.maxsize > 2**32:
    from . import windows as system
else:
    from . import portable as system

__all__ = ["system"]
