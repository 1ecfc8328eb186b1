"""Matrix products."""

from __future__ import annotations

import numpy as np

from ....api.matmul import matmul as jd_matmul
from ....graph.nodes import Kind
from ...numpy.tracer import Tracer
from ..network import Network, Value, as_type
from ..table import MICROSOFT, Tensor, operator, rule
from .common import cast, transpose_matrices, wide
from .integers import quantized_product


@rule("MatMul")
def matmul_rule(network: Network, a: Value, b: Value) -> Value:
    return quantized_product(network, a, b) or network.apply(matmul, a, b)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == np.float16 and _is_computed(a) and _is_computed(b):  # as in attention, which wants float32
        return as_type(wide(a) @ wide(b), a.dtype)
    return a @ b if a.dtype.kind in "biuf" else jd_matmul(a, b)  # numpy has no product of bfloat16


def _is_computed(x: Tensor) -> bool:
    return isinstance(x, Tracer) and x._view.node.kind is not Kind.CONSTANT


def _scaled(product: Tensor, c: Tensor, *, alpha: float, beta: float) -> Tensor:
    total = product if alpha == 1 else wide(product) * alpha
    if c is not None and beta:
        total = total + (c if beta == 1 else wide(c) * beta)
    return cast(total, product.dtype)


@rule("Gemm")
def gemm(
    network: Network,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """Weights are transposed at load, so that only their packed copy stays."""
    a, b = (network.apply(transpose_matrices, x) if flag else x for x, flag in ((a, transA), (b, transB)))
    if alpha == beta == 1 and (product := quantized_product(network, a, b, c)):
        return product
    return network.apply(_scaled, matmul_rule(network, a, b), c, alpha=alpha, beta=beta)


@rule("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    network: Network, a: Value, b: Value, *, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    return gemm(network, a, b, alpha=alpha, transA=transA, transB=transB)


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return np.einsum(equation, *map(wide, operands))
