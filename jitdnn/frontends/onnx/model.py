"""What `load` returns: a callable, with the methods of ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..._late import late_import
from ...api.compiled import Compiled
from .interface import Input, Interface, ModelMetadata, NodeArg

if TYPE_CHECKING:
    from ...ops.plan import Plan
    from .origin import Origin
    from .stages import Flow


class Model(Compiled):
    """An ONNX model, compiled for each new shape of its inputs. Any number of threads may call it at once."""

    def __init__(
        self,
        name: str,
        load: Callable[..., Model],
        origin: Origin,
        interface: Interface,
        call: Callable[..., list[Any]],
        flow: Callable[[], Flow],
    ) -> None:
        """`call` gives new arrays. `flow` may have to read a model that has run from the disk cache."""
        self._inputs, self._outputs, self._metadata = interface
        self._name, self._call, self._read = name, call, flow
        self._load, self._origin = load, origin
        self._places = {each.name: place for place, each in enumerate(self._outputs)}

    @property
    def _flow(self) -> Flow:
        return self._read()

    def __reduce__(self) -> Any:
        return self._load, (self._origin.source(),)

    def __deepcopy__(self, memo: object = None) -> Model:
        return self  # it never changes

    __copy__ = __deepcopy__

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """One array, or a tuple of several."""
        results = self._results(self._arguments(inputs, named))
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: object = None
    ) -> list[Any]:
        """Those outputs, or all of them for None."""
        if output_names and (unknown := [name for name in output_names if name not in self._places]):
            raise ValueError(f"the model has no output {unknown[0]!r}: it has {list(self._places)}")
        results = self._results(self._arguments((), input_feed))
        return [results[self._places[name]] for name in output_names] if output_names else results

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(each.name, each.type, list(each.shape)) for each in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [each._replace(shape=list(each.shape)) for each in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def __repr__(self) -> str:
        return f"<ONNX model {self._name!r}, which takes {self._expected()}>"

    def _expected(self) -> str:
        return "; ".join(map(str, self._inputs)) or "no input"

    def _arguments(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        rest = self._inputs[len(inputs) :]
        fault = f"{len(inputs)} inputs were given" if len(inputs) > len(self._inputs) else ""
        if named or rest:
            if unknown := named.keys() - {each.name for each in rest}:
                fault = f"the input {min(unknown, key=str)!r} is unknown, or was given twice"
            elif missing := [
                e.name for e in rest if e.name not in named and not e.type.startswith("optional")
            ]:
                fault = f"the input {missing[0]!r} is missing"
            inputs = [*inputs, *[named.get(each.name) for each in rest]]
        if fault:
            raise ValueError(f"{fault}. The model expects {self._expected()}")
        return list(map(Input.checked, self._inputs, inputs))

    def _results(self, arguments: Sequence[Any]) -> list[Any]:
        try:
            return self._call(*arguments)
        except ValueError as error:
            raise ValueError(f"{error}. The model expects {self._expected()}") from error

    def _plan(self, /, *inputs: Any, **named: Any) -> Plan:
        with late_import:
            from .plans import plan_of

        return plan_of(self._flow, self._arguments(inputs, named))
