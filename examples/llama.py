"""A Llama from a GGUF file, in numpy under jd.jit: each token is one native call.

python examples/llama.py model.gguf "Why is the sky blue?"
"""

import math
import mmap
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import jitdnn as jd

try:
    import gguf
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}: in jitdnn\'s checkout, run pip install ".[llama]"') from None

MOST_TOKENS_AT_ONCE = 256  # of a prompt, which bounds the memory and the number of traces
FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


class Reader(gguf.GGUFReader):
    """Reads a list in one go. gguf's own makes two arrays for each word, which takes seconds and 200 MB."""

    def _get_field_parts(self, start: int, kind: int):
        if kind != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(start, kind)
        content, end = memoryview(self.data), start + 12
        item, count = struct.unpack_from("<IQ", content, start)
        if item == gguf.GGUFValueType.STRING:
            items = []
            for _ in range(count):
                first, end = end + 8, end + 8 + struct.unpack_from("<Q", content, end)[0]
                items.append(str(content[first:end], "utf-8", "replace"))
        else:
            numbers = np.frombuffer(content, self.gguf_scalar_to_np[item], count, end)
            items, end = numbers.tolist(), end + numbers.nbytes
        return end - start, [items], [0], [gguf.GGUFValueType.ARRAY]


class File:
    def __init__(self, path: str | Path) -> None:
        try:
            self.reader = Reader(path)
        except (ValueError, IndexError, KeyError, OverflowError, struct.error) as error:
            raise ValueError(f"{path} is not a GGUF file, or is damaged or cut short: {error}") from None
        if self.reader.byte_order == "S":
            raise ValueError(f"{path} is big-endian: convert it with gguf-convert-endian")
        self.tensors = {tensor.name.removesuffix(".weight"): tensor for tensor in self.reader.tensors}
        if (kind := self.field("general.architecture")) != "llama":
            raise ValueError(f"{path} has the architecture {kind!r}, and only 'llama' is supported")

    def field(self, key: str, default: object = ...):
        if field := self.reader.fields.get(key):
            return field.parts[-1] if field.types == [gguf.GGUFValueType.ARRAY] else field.contents()
        if default is ...:
            raise ValueError(f"the file lacks {key}")
        return default

    def count(self, key: str, default: object = ..., most: int = 1 << 24) -> int:
        if type(count := self.field(key, default)) is not int or not 0 < count <= most:
            raise ValueError(f"the file's {key} must be a whole number from 1 to {most}, not {count!r:.50}")
        return count

    def load(self, name: str, prepare=np.array):
        """A Quantized; or else floats, with a column for each of the file's rows, as `prepare` makes them."""
        if (tensor := self.tensors.get(name)) is None:
            raise ValueError(f"the file lacks the tensor {name}")
        if dtype := FLOATS.get(tensor.tensor_type.name):
            weights = prepare(tensor.data.view(jd.bfloat16 if dtype == "bfloat16" else dtype).T)
        else:
            weights = jd.Quantized.from_gguf(tensor)
        if hasattr(mmap, "MADV_DONTNEED"):  # or the file would stay in memory beside its copy
            self.reader.data._mmap.madvise(mmap.MADV_DONTNEED)
        return weights


class Llama:
    def __init__(self, path: str | Path, context: int | None = None, fpmath: str = "int8") -> None:
        """`fpmath="strict"` keeps the activations in float32 beside quantised weights."""
        file = File(path)
        layers, width = file.count("llama.block_count"), file.count("llama.embedding_length")
        self.heads = file.count("llama.attention.head_count")
        self.kv_heads = file.count("llama.attention.head_count_kv", self.heads)
        head_width = file.count("llama.attention.key_length", width // self.heads)
        self.eps = file.field("llama.attention.layer_norm_rms_epsilon")
        self.context = context or file.count("llama.context_length")
        if self.context < 1:
            raise ValueError(f"the context must hold at least one token, not {self.context}")
        self.frequencies = self._frequencies(file, head_width)
        if file.field("llama.expert_count", 0) > 1 or any(name.endswith(".bias") for name in file.tensors):
            raise ValueError("experts and biases are not supported")

        def layer(name: str) -> jd.Matmul:
            weights = file.load(name, lambda floats: jd.Matmul(b=floats))
            # Rounding's errors would stay in the cache.
            own = "strict" if name.endswith(("attn_k", "attn_v")) else fpmath
            return jd.Matmul(b=weights, fpmath=own) if isinstance(weights, jd.Quantized) else weights

        self.embeddings = file.load("token_embd", lambda floats: floats)
        is_tied = "output" not in file.tensors
        if is_tied and isinstance(self.embeddings, jd.Quantized):
            self.output = jd.Matmul(b=self.embeddings, fpmath=fpmath)
        else:
            self.output = layer("token_embd" if is_tied else "output")
        self.rounds_logits = fpmath != "strict" and isinstance(self.embeddings, jd.Quantized)
        self.output_norm = file.load("output_norm")
        products = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
        self.layers = [
            {part: layer(f"blk.{index}.{part}") for part in products}
            | {part: file.load(f"blk.{index}.{part}") for part in ("attn_norm", "ffn_norm")}
            for index in range(layers)
        ]
        # The cache's pages become real only as they are written. numpy's own would be huge ones.
        shape = layers, 2, self.kv_heads, self.context, head_width
        pages = mmap.mmap(-1, 2 * math.prod(shape), access=mmap.ACCESS_COPY)
        self.cache, self.length = np.ndarray(shape, np.float16, pages), 0

    @staticmethod
    def _frequencies(file: File, head_width: int) -> np.ndarray:
        """Of each pair of a head's features. Those past the rotated ones have 0."""
        rotated = file.count("llama.rope.dimension_count", head_width, head_width)
        if (scaling := file.field("llama.rope.scaling.type", "linear")) not in ("none", "linear"):
            raise ValueError(f"RoPE scaling of type {scaling!r} is not supported")
        frequencies = file.field("llama.rope.freq_base", 1e4) ** -(np.arange(0, rotated, 2) / rotated)
        if scaling == "linear":
            frequencies /= (
                file.field("llama.rope.scaling.factor", file.field("llama.rope.scale_linear", 1)) or 1
            )
        if "rope_freqs" in file.tensors:
            frequencies /= file.load("rope_freqs")
        return np.pad(frequencies, (0, (head_width - rotated) // 2))

    def reset(self) -> None:
        self.length = 0

    def feed(self, token_ids: Sequence[int], every: bool = False) -> np.ndarray:
        """Extends the context, and returns the next token's logits; or those after `every` token."""
        tokens, vocabulary = np.asarray(token_ids), self.embeddings.shape[1]
        if tokens.ndim != 1 or not len(tokens) or not 0 <= tokens.min() <= tokens.max() < vocabulary:
            raise ValueError(f"token_ids must be one or more numbers below {vocabulary}")
        if (total := self.length + len(tokens)) > self.context:
            raise ValueError(f"the context holds {self.context} tokens, and {total} do not fit")
        logits = []
        for first in range(0, len(tokens), MOST_TOKENS_AT_ONCE):
            part = tokens[first : first + MOST_TOKENS_AT_ONCE]
            looked_up = self.embeddings[:, part].T if isinstance(self.embeddings, np.ndarray) else part
            logits.append(self._step(looked_up, np.int64(self.length), self.cache, every))
            self.length += len(part)
        return np.concatenate(logits) if every else logits[-1]

    @jd.jit
    def _step(self, tokens, start, cache, every):
        """`start` is a numpy scalar, and so a run-time value: the same trace serves every position.

        Float embeddings come looked up already, since their table is better left in the file.
        """
        x = (tokens if tokens.ndim == 2 else self.embeddings[:, tokens].T).astype(np.float32)
        count, places = len(x), start + np.arange(len(x))
        angles = places[:, None] * self.frequencies  # in float64, where a late position is still exact
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

        def by_head(y, heads):
            return y.reshape(count, heads, -1).swapaxes(0, 1)

        def rotated(y):
            even, odd = y[..., ::2], y[..., 1::2]  # only dot products see them, so they need not alternate
            return np.concatenate([even * cos - odd * sin, even * sin + odd * cos], -1)

        for layer, (keys, values) in zip(self.layers, cache, strict=True):
            h = jd.rms_norm(x, layer["attn_norm"], eps=self.eps)
            queries = rotated(by_head(layer["attn_q"](h), self.heads))
            keys[:, places] = rotated(by_head(layer["attn_k"](h), self.kv_heads))
            values[:, places] = by_head(layer["attn_v"](h), self.kv_heads)
            mixed = jd.attention(queries, keys, values, causal=True, key_lengths=start + count)
            x = x + layer["attn_output"](mixed.swapaxes(0, 1).reshape(count, -1))
            h = jd.rms_norm(x, layer["ffn_norm"], eps=self.eps)
            x = x + layer["ffn_down"](jd.eltwise(layer["ffn_gate"](h), ["silu"]) * layer["ffn_up"](h))
        h = jd.rms_norm(x if every else x[-1], self.output_norm, eps=self.eps)
        if not self.rounds_logits:
            return self.output(h)
        # A few features dwarf the rest. In a row of their own, they leave the others' rounding fine.
        large = np.where(h * h > 4 * (h * h).mean(-1, keepdims=True), h, 0)
        return self.output(np.stack([large, h - large])).sum(0)


def main() -> None:
    from llama_chat import chat  # the model needs none of it, and so can be copied alone

    chat(Llama, File)


if __name__ == "__main__":
    main()
