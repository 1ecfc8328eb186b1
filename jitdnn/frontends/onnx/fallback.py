"""A node that has no generated code, as a function that runs it in `onnx.reference`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._late import late_import
from .protos import GRAPH, for_onnx, onnx_package
from .table import Function, Tensor

if TYPE_CHECKING:
    from onnx import NodeProto, TypeProto


def in_reference(node: NodeProto, types: Sequence[TypeProto], opsets: Mapping[str, int]) -> Function:
    onnx = onnx_package()
    with late_import:
        from onnx.reference import ReferenceEvaluator

    own, helper = onnx.NodeProto(), onnx.helper
    own.CopyFrom(for_onnx(node))
    own.input[:] = inputs = [name and f"input {place}" for place, name in enumerate(node.input)]
    own.output[:] = outputs = [f"output {place}" for place in range(len(node.output))]
    graph = helper.make_graph(
        [own],
        "node",
        [helper.make_value_info(name, each) for name, each in zip(inputs, types, strict=True) if name],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()])
    try:
        if any(each.type == GRAPH for each in node.attribute):
            raise NotImplementedError("it holds a graph")
        evaluator = ReferenceEvaluator(model)
    except (NotImplementedError, RuntimeError) as error:
        raise NotImplementedError(
            f"the operator {node.op_type!r} of the domain {node.domain or 'ai.onnx'!r} has no generated "
            "code, and onnx.reference cannot run it either"
        ) from error

    def run(*values: Tensor) -> tuple[Any, ...]:
        try:
            with np.errstate(all="ignore"):
                return tuple(evaluator.run(None, dict(zip(inputs, values, strict=True))))
        except (NotImplementedError, MemoryError):
            raise
        except Exception as error:  # it checks little, so a bad node can fail in any way
            raise ValueError(f"onnx.reference failed on a node of {own.op_type!r}: {error!r}") from error

    return run
