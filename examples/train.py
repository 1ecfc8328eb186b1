"""Train a small convolutional network to read digits, with its gradients written out in numpy.

A whole step, forwards, backwards and the update, is one native call. The data is scikit-learn's copy of
"Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak, from the UCI Machine Learning
Repository: 1797 images of 8x8 pixels.
"""

import argparse
from typing import Any

import numpy as np
import numpy.typing as npt

import jitdnn as jd

try:
    from sklearn.datasets import load_digits
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}: in jitdnn\'s checkout, run pip install ".[examples]"') from None

Array = npt.NDArray[Any]
Weights = dict[str, Array]

EPOCHS, BATCH, HELD_OUT = 12, 32, 357
RATE, MOMENTUM = 0.05, 0.9
FIRST: dict[str, Any] = {"padding": 1, "channels_last": True}
SECOND: dict[str, Any] = {"padding": 1, "stride": 2, "channels_last": True}


def initial_weights(rng: np.random.Generator) -> Weights:
    weights = {}
    for layer, shape in enumerate([(16, 1, 3, 3), (32, 16, 3, 3), (10, 4 * 4 * 32)], 1):
        weights[f"w{layer}"] = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
        weights[f"b{layer}"] = np.zeros(shape[0], np.float32)
    return weights


def forward(p: Weights, images: Array) -> tuple[Array, Array, Array]:
    """Both hidden layers, and the probability of each digit."""
    h1 = np.maximum(jd.conv(images, p["w1"], **FIRST) + p["b1"], 0)
    h2 = np.maximum(jd.conv(h1, p["w2"], **SECOND) + p["b2"], 0)
    return h1, h2, jd.softmax(h2.reshape(len(images), -1) @ p["w3"].T + p["b3"])


def gradients(p: Weights, images: Array, labels: Array) -> tuple[Array, Weights]:
    """The mean cross-entropy, and its gradient for each weight. `labels` are one-hot."""
    h1, h2, probabilities = forward(p, images)
    d3 = (probabilities - labels) / len(images)
    d2 = (d3 @ p["w3"]).reshape(h2.shape) * (h2 > 0)
    d1 = jd.conv_transpose(d2, p["w2"], output_padding=1, **SECOND) * (h1 > 0)
    return -np.log((probabilities * labels).sum(1)).mean(), {
        "w1": jd.conv_weight_grad(images, d1, p["w1"].shape, **FIRST),
        "w2": jd.conv_weight_grad(h1, d2, p["w2"].shape, **SECOND),
        "w3": d3.T @ h2.reshape(len(images), -1),
        "b1": d1.sum((0, 1, 2)),
        "b2": d2.sum((0, 1, 2)),
        "b3": d3.sum(0),
    }


@jd.jit
def step(p: Weights, velocity: Weights, images: Array, labels: Array) -> Array:
    """Gradient descent with momentum, in place."""
    loss, slopes = gradients(p, images, labels)
    for name, slope in slopes.items():
        velocity[name][...] = MOMENTUM * velocity[name] - RATE * slope
        p[name] += velocity[name]
    return loss


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rng, digits = np.random.default_rng(0), load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    labels = np.eye(10, dtype=np.float32)[digits.target]
    held_out, training = np.split(rng.permutation(len(images)), [HELD_OUT])
    weights = initial_weights(rng)
    velocity = {name: np.zeros_like(value) for name, value in weights.items()}
    for epoch in range(1, EPOCHS + 1):
        batches = rng.permutation(training).reshape(-1, BATCH)
        loss = np.mean([step(weights, velocity, images[batch], labels[batch]) for batch in batches])
        accuracy = np.mean(forward(weights, images[held_out])[-1].argmax(1) == digits.target[held_out])
        print(f"epoch {epoch:2}: loss {loss:.4f}, {accuracy:.1%} of the held-out digits are right")


if __name__ == "__main__":
    main()
