"""Compare sentences with MiniLM (sentence-transformers/all-MiniLM-L6-v2). It is numpy under jd.jit."""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import jitdnn as jd

try:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file
    from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}: in jitdnn\'s checkout, run pip install ".[examples]"') from None

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PRECISIONS = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
LAYERS, HEADS, MOST_TOKENS = 6, 12, 256
SENTENCES = [
    "A cat sleeps on the sofa.",
    "The kitten is having a nap on a couch.",
    "Interest rates rose again.",
]

Weights = dict[str, np.ndarray]


class MiniLM:
    def __init__(self, weights: Weights, dtype: str = "float32") -> None:
        for layer, part in product(range(LAYERS), ("weight", "bias")):  # three products become one wide one
            name = f"encoder.layer.{layer}.attention.self"
            parts = [weights[f"{name}.{kind}.{part}"] for kind in ("query", "key", "value")]
            weights = weights | {f"{name}.{part}": np.concatenate(parts)}
        self.weights = {
            name: jd.cast(w, dtype) if "layer" in name and w.ndim == 2 else w for name, w in weights.items()
        }

    def dense(self, name: str, x: np.ndarray) -> np.ndarray:
        w = self.weights[f"{name}.weight"]
        return x.astype(w.dtype, copy=False) @ w.T + self.weights[f"{name}.bias"]

    def norm(self, name: str, x: np.ndarray) -> np.ndarray:
        weight, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return jd.layer_norm(x, weight, bias, eps=1e-12)

    def add_and_norm(self, name: str, x: np.ndarray, update: np.ndarray) -> np.ndarray:
        return self.norm(name, x + self.dense(f"{name}.dense", update))

    @jd.jit
    def __call__(self, tokens: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """From (sentences, tokens), with a mask that is 0 after each one's end, to its mean features."""
        names = (f"embeddings.{kind}_embeddings.weight" for kind in ("word", "position", "token_type"))
        words, places, kinds = map(self.weights.__getitem__, names)
        x = self.norm("embeddings", words[tokens] + places[: tokens.shape[1]] + kinds[0])
        penalty = np.where(mask, np.float32(0), -np.inf)[:, None, None]
        for name in (f"encoder.layer.{layer}" for layer in range(LAYERS)):
            heads = self.dense(f"{name}.attention.self", x).reshape(*tokens.shape, 3, HEADS, -1)
            q, k, v = heads.transpose(2, 0, 3, 1, 4)
            attention = jd.softmax(q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5 + penalty)
            context = (attention @ v).swapaxes(1, 2).reshape(x.shape)
            x = self.add_and_norm(f"{name}.attention.output", x, context)
            wide = jd.eltwise(self.dense(f"{name}.intermediate.dense", x), ["gelu"])
            x = self.add_and_norm(f"{name}.output", x, wide)
        return x.mean(1, where=mask[..., None] != 0)


def load(folder: Path | None) -> tuple[Weights, CompiledTokenizer]:
    if folder is None:
        from huggingface_hub import hf_hub_download

        fetch = partial(hf_hub_download, MODEL)
    else:
        fetch = folder.joinpath
    tokenizer = Tokenizer.from_str(Path(fetch("tokenizer.json")).read_text(encoding="utf-8-sig"))
    tokenizer.truncation = Truncation(MOST_TOKENS)
    tokenizer.padding = Padding()  # only up to the longest of a batch
    return load_file(fetch("model.safetensors")), tokenizer.compile()


def tokenize(tokenizer: CompiledTokenizer, sentences: list[str]) -> tuple[np.ndarray, np.ndarray]:
    encodings = tokenizer.encode_batch(sentences)
    return np.array([each.ids for each in encodings]), np.array([each.attention_mask for each in encodings])


def unicode_text(argument: str) -> str:
    return argument.encode().decode()  # raises for bytes that were not text, which argparse reports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sentences", nargs="*", type=unicode_text, default=SENTENCES, help="by default, three"
    )
    where = "with model.safetensors and tokenizer.json; default: the hub"
    parser.add_argument("--weights", type=Path, metavar="FOLDER", help=where)
    parser.add_argument("--precision", choices=PRECISIONS, default="f32", help="of the products' operands")
    arguments = parser.parse_args()
    try:
        weights, tokenizer = load(arguments.weights)
        model = MiniLM(weights, PRECISIONS[arguments.precision])
        embeddings = model(*tokenize(tokenizer, arguments.sentences))
    except KeyError as error:
        parser.error(f"the weights are not those of {MODEL}: they lack {error}")
    except (OSError, ValueError, SafetensorError) as error:
        parser.error(str(error))

    units = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    print("The cosine of each sentence with each other:")
    for cosines, sentence in zip(units @ units.T, arguments.sentences, strict=True):
        print(*(f"{cosine:5.2f}" for cosine in cosines), "", sentence)


if __name__ == "__main__":
    main()
