"""The `jitdnn` command: each of `commands/` works on any primitive that has a module in `drivers/`."""

from jitdnn.cli.app import main

__all__ = ["main"]
