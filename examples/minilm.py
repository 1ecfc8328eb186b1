"""Compare sentences with MiniLM (sentence-transformers/all-MiniLM-L6-v2). Every layer is a jitdnn call."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

import jitdnn as jd

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PRECISIONS = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
LAYERS, HEADS, MOST_TOKENS = 6, 12, 256
SENTENCES = [
    "A cat sleeps on the sofa.",
    "The kitten is having a nap on a couch.",
    "Interest rates rose again.",
]

Weights = dict[str, np.ndarray]


def dense(weights: Weights, names: list[str], dtype: str, post_ops: list[str]) -> jd.Matmul:
    """Several layers that share their input are one wide product."""
    w, bias = (np.concatenate([weights[f"{name}.{part}"] for name in names]) for part in ("weight", "bias"))
    return jd.Matmul(b=jd.cast(w, dtype).T, bias=bias, post_ops=post_ops)


def norm(weights: Weights, name: str) -> partial[np.ndarray]:
    return partial(jd.layer_norm, weight=weights[f"{name}.weight"], bias=weights[f"{name}.bias"], eps=1e-12)


def by_head(x: np.ndarray, parts: int) -> np.ndarray:
    """A view as (part, sentence, head, token, feature). Products take any strides, so nothing is copied."""
    return x.reshape(*x.shape[:2], parts, HEADS, -1).transpose(2, 0, 3, 1, 4)


class Encoder:
    def __init__(self, weights: Weights, name: str, dtype: str) -> None:
        projections = [f"{name}.attention.self.{part}" for part in ("query", "key", "value")]
        self.project = dense(weights, projections, dtype, [])
        self.score = jd.Matmul(
            scale=np.float32((len(weights[f"{projections[0]}.bias"]) / HEADS) ** -0.5), post_ops=["add"]
        )
        self.mix = dense(weights, [f"{name}.attention.output.dense"], dtype, ["add"])
        self.first_norm = norm(weights, f"{name}.attention.output.LayerNorm")
        self.widen = dense(weights, [f"{name}.intermediate.dense"], dtype, ["gelu"])
        self.narrow = dense(weights, [f"{name}.output.dense"], dtype, ["add"])
        self.second_norm = norm(weights, f"{name}.output.LayerNorm")

    def __call__(self, x: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        queries, keys, values = by_head(self.project(x), 3)
        scores, context = self.score(queries, keys.swapaxes(2, 3), post_args=[penalty]), np.empty_like(x)
        jd.matmul(jd.softmax(scores, out=scores), values, out=by_head(context, 1)[0])
        x = self.first_norm(self.mix(context, post_args=[x], out=x), out=x)
        return self.second_norm(self.narrow(self.widen(x), post_args=[x], out=x), out=x)


class MiniLM:
    def __init__(self, weights: Weights, dtype: str = "float32") -> None:
        tables = (f"embeddings.{kind}_embeddings.weight" for kind in ("word", "position", "token_type"))
        self.words, self.positions, self.kinds = (weights[table] for table in tables)
        self.norm = partial(norm(weights, "embeddings.LayerNorm"), dtype=dtype)
        self.encoders = [Encoder(weights, f"encoder.layer.{index}", dtype) for index in range(LAYERS)]

    def __call__(self, tokens: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """From (sentences, tokens), with a mask that is 0 on the padding, to each one's mean features."""
        offsets = [self.positions[: tokens.shape[1]], self.kinds[0]]
        x = self.norm(jd.eltwise(self.words[tokens], ["add", "add"], post_args=offsets))
        penalty = np.where(mask, np.float32(0), np.float32(-np.inf))[:, None, None]
        for encoder in self.encoders:
            x = encoder(x, penalty)
        return jd.matmul(jd.softmax(penalty[:, 0]), x)[:, 0]  # which weighs the real tokens equally


def load(folder: Path | None) -> tuple[Weights, CompiledTokenizer]:
    if folder is None:
        from huggingface_hub import hf_hub_download

        fetch = partial(hf_hub_download, MODEL)
    else:
        fetch = folder.joinpath
    tokenizer = Tokenizer.from_str(Path(fetch("tokenizer.json")).read_text(encoding="utf-8-sig"))
    tokenizer.truncation = Truncation(MOST_TOKENS)
    tokenizer.padding = Padding(pad_to_multiple_of=8)  # so that few lengths need kernels of their own
    return load_file(fetch("model.safetensors")), tokenizer.compile()


def tokenize(tokenizer: CompiledTokenizer, sentences: list[str]) -> tuple[np.ndarray, np.ndarray]:
    encodings = tokenizer.encode_batch(sentences)
    return np.array([each.ids for each in encodings]), np.array([each.attention_mask for each in encodings])


def unicode_text(argument: str) -> str:
    return argument.encode().decode()  # raises for bytes that were not text, which argparse reports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", type=unicode_text, default=SENTENCES)
    where = "with model.safetensors and tokenizer.json; default: the hub"
    parser.add_argument("--weights", type=Path, metavar="FOLDER", help=where)
    parser.add_argument("--precision", choices=PRECISIONS, default="f32")
    arguments = parser.parse_args()
    try:
        weights, tokenizer = load(arguments.weights)
        model = MiniLM(weights, PRECISIONS[arguments.precision])
    except KeyError as error:
        parser.error(f"the weights are not those of {MODEL}: they lack {error}")
    except (OSError, ValueError, SafetensorError) as error:
        parser.error(str(error))

    embeddings = model(*tokenize(tokenizer, arguments.sentences))
    products = jd.matmul(embeddings, embeddings.T)
    print("The cosine of each sentence with each other:")
    for row, sentence in enumerate(arguments.sentences):
        lengths = (products[row, row] * products.diagonal()) ** 0.5
        print(*(f"{cosine:5.2f}" for cosine in products[row] / lengths), "", sentence)


if __name__ == "__main__":
    main()
