"""Pickling. What is stored is a public class's name, a version, and the arguments that make it again.

Those are plain values and arrays, never code or a packed layout, so they load on any CPU. To change
them, raise the version, and convert the older ones in `__setstate__`.
"""

import copyreg
from typing import Any

_VERSION = 1


class Stored:
    __slots__ = ()

    def _arguments(self) -> dict[str, Any]:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._arguments()
        # Those that a user's subclass has added
        attributes = {
            key: value for key, value in getattr(self, "__dict__", {}).items() if key not in arguments
        }
        state = {"version": _VERSION, "arguments": arguments, "attributes": attributes}
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _VERSION:
            raise ValueError(
                f"this {type(self).__name__} was stored in format version {state['version']}, "
                f"but this jitdnn reads version {_VERSION}: upgrade it"
            )
        # A user's subclass may take other arguments.
        own = next(cls for cls in type(self).__mro__ if cls.__module__ == "jitdnn")
        own.__init__(self, **state["arguments"])  # type: ignore[misc]
        getattr(self, "__dict__", {}).update(state["attributes"])
