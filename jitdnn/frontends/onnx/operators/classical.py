"""The operators of ai.onnx.ml that scikit-learn's linear models, networks and their pipelines become."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....api.network import softmax
from ..network import Network, Value
from ..table import ML, Declined, Function, Tensor, operator, rule
from .common import cast, chosen, lanewise, traced_like

_TRANSFORMS: dict[str, Function] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": lambda scores: lanewise("sigmoid", scores),
    "SOFTMAX": softmax,
}


def _floats(values: Sequence[float]) -> Tensor:
    return np.array(values, np.float32)


def _scores(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return cast(x[None] if x.ndim == 1 else x, np.float32) @ w + bias


def _linear(
    network: Network,
    x: Value,
    coefficients: Sequence[float],
    intercepts: Sequence[float],
    rows: int,
    transform: str,
) -> Value:
    if transform not in _TRANSFORMS:
        raise Declined(f"with post_transform={transform!r}")
    w = network.constant(_floats(coefficients).reshape(rows, -1).T)
    return network.apply(_scores, x, w, network.constant(_floats(intercepts or [0])))


def _transformed(scores: Tensor, *, name: str) -> Tensor:
    return _TRANSFORMS[name](scores)


@rule("LinearRegressor", domain=ML)
def regressor(
    network: Network,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    scores = _linear(network, x, coefficients, intercepts, targets, post_transform)
    return network.apply(_transformed, scores, name=post_transform)


def _best(scores: Tensor) -> Tensor:
    return np.argmax(scores, -1)


def _of_both_classes(scores: Tensor) -> Tensor:
    return np.concatenate([-scores, scores], -1)


def _labelled(labels: Tensor, places: Tensor) -> Tensor:
    return traced_like(labels, places)[places]


@rule("LinearClassifier", domain=ML)
def classifier(
    network: Network,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    labels = network.constant(
        classlabels_strings or classlabels_ints, object if classlabels_strings else np.int64
    )
    rows = len(intercepts or labels.constant)
    scores = _linear(network, x, coefficients, intercepts, rows, post_transform)
    scores = network.apply(_of_both_classes, scores) if rows == 1 else scores
    best = network.apply(_best, scores)
    label = (
        network.between(1, _labelled, labels, best)[0]
        if classlabels_strings
        else network.apply(_labelled, labels, best)
    )
    return label, network.apply(_transformed, scores, name=post_transform)


@rule("ZipMap", domain=ML)
def zip_map(
    network: Network,
    x: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> Value:
    def as_maps(scores: Tensor) -> Any:
        labels: Sequence[object] = classlabels_int64s or classlabels_strings
        if scores.shape[-1:] != (len(labels),):
            raise ValueError(f"ZipMap has {len(labels)} labels for scores of shape {scores.shape}")
        return list(map(dict, map(zip, itertools.repeat(labels), np.atleast_2d(scores).tolist())))

    return network.between(1, as_maps, x)[0]


@operator("ArrayFeatureExtractor", domain=ML)
def features(x: Tensor, places: Tensor) -> Tensor:
    return traced_like(x[None] if x.ndim == 1 else x, places)[..., places.reshape(-1)]


@operator("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    return cast((x - _floats(offset)) * _floats(scale), np.float32)


@operator("Normalizer", domain=ML)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    x, order = cast(x, np.float32), chosen({"MAX": None, "L1": 1, "L2": 2}, norm, "norm")
    size = np.linalg.norm(x, order, -1, keepdims=True) if order else x.max(-1, keepdims=True)
    return x / np.where(size == 0, 1, size)


@operator("Binarizer", domain=ML)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return x > threshold


@operator("Imputer", domain=ML)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    marker = replaced_value_float if imputed_value_floats else replaced_value_int64
    values = np.array(imputed_value_floats or imputed_value_int64s, x.dtype)
    return np.where(np.isnan(x) if math.isnan(marker) else x == marker, values, x)
