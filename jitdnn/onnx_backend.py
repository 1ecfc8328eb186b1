"""jitdnn as a backend for `onnx.backend`, and so for the standard's tests."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .frontends.onnx.load import load, require_onnx
from .frontends.onnx.protos import onnx_package

require_onnx()
onnx_package()

from onnx import ModelProto, NodeProto, defs, helper  # noqa: E402
from onnx.backend import base  # noqa: E402

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_RUNNERS_OWN = ("rtol", "atol")  # the standard's test runner hands a test's tolerances to `prepare` too


class BackendRep(base.BackendRep):
    def __init__(self, model: ModelProto, **options: Any) -> None:
        self._model = load(model, **options)
        self._results = base.namedtupledict("Outputs", [each.name for each in self._model.get_outputs()])

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """The inputs are a list, a dict by name, or one array. The outputs are found by place or by name."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [each.name for each in self._model.get_inputs()]
            if len(given) > len(names):
                raise ValueError(f"{len(given)} inputs were given, but the model takes {names}")
            inputs = dict(zip(names, given, strict=False))
        return self._results(*self._model.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        """The keywords are those of `jitdnn.load`."""
        if not cls.supports_device(device):
            raise ValueError(f"jitdnn runs on the CPU, not on {device!r}")
        return BackendRep(model, **{name: each for name, each in options.items() if name not in _RUNNERS_OWN})

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """`opset_version` is the newest by default."""
        names = [name for name in node.input if name]
        feed = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in zip(feed, map(np.asarray, feed.values()), strict=True)
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = options.pop("opset_version", 1 if node.domain else defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
        return cls.prepare(model, device, **options).run(feed)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
