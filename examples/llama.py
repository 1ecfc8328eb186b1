"""Chat with a Llama in a GGUF file. The model is numpy under jd.jit: each token is one native call."""

import argparse
import json
import math
import mmap
import struct
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import gguf
import numpy as np

import jitdnn as jd

MOST_TOKENS_AT_ONCE = 256  # of a prompt, which bounds the memory and the number of traces
FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
WORDS = {  # how a byte-level tokenizer cuts text before it merges, by the file's name for that
    "llama-bpe": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "smollm": r"\p{N}",
}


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
            raise ValueError(f"{path} is not a GGUF file, or is cut short: {error}") from None
        self.tensors = {tensor.name.removesuffix(".weight"): tensor for tensor in self.reader.tensors}
        if (kind := self.field("general.architecture")) != "llama":
            raise ValueError(f"{path} has the architecture {kind!r}, and only 'llama' is supported")

    def field(self, key: str, default: object = ...):
        if field := self.reader.fields.get(key):
            return field.parts[-1] if field.types == [gguf.GGUFValueType.ARRAY] else field.contents()
        if default is ...:
            raise ValueError(f"the file lacks {key}")
        return default

    def load(self, name: str, prepare=np.array):
        """A Quantized; or else floats, with a column for each of the file's rows, as `prepare` makes them."""
        if (tensor := self.tensors.get(name)) is None:
            raise ValueError(f"the file lacks the tensor {name}")
        if dtype := FLOATS.get(tensor.tensor_type.name):
            weights = prepare(tensor.data.view(jd.bfloat16 if dtype == "bfloat16" else dtype).T)
        else:
            weights = jd.Quantized.from_gguf(tensor)
        self.reader.data._mmap.madvise(mmap.MADV_DONTNEED)  # or the file would stay in memory beside its copy
        return weights


class Llama:
    def __init__(self, path: str | Path, context: int | None = None, fpmath: str = "int8") -> None:
        """`fpmath="strict"` keeps the activations in float32 beside quantised weights."""
        file = File(path)
        layers, width = file.field("llama.block_count"), file.field("llama.embedding_length")
        self.heads = file.field("llama.attention.head_count")
        self.kv_heads = file.field("llama.attention.head_count_kv", self.heads)
        head_width = file.field("llama.attention.key_length", width // self.heads)
        self.eps = file.field("llama.attention.layer_norm_rms_epsilon")
        self.context = context or file.field("llama.context_length")
        if self.context < 1:
            raise ValueError(f"the context must hold at least one token, not {self.context}")
        self.frequencies = self._frequencies(file, head_width)
        if file.field("llama.expert_count", 0) > 1 or any(name.endswith(".bias") for name in file.tensors):
            raise ValueError("experts and biases are not supported")

        def layer(name: str) -> jd.Matmul:
            weights = file.load(name, lambda floats: jd.Matmul(b=floats))
            return jd.Matmul(b=weights, fpmath=fpmath) if isinstance(weights, jd.Quantized) else weights

        self.embeddings = file.load("token_embd", lambda floats: floats)
        is_tied = "output" not in file.tensors
        if is_tied and isinstance(self.embeddings, jd.Quantized):
            self.output = jd.Matmul(b=self.embeddings, fpmath=fpmath)
        else:
            self.output = layer("token_embd" if is_tied else "output")
        self.output_norm = file.load("output_norm")
        products = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
        self.layers = [
            {part: layer(f"blk.{index}.{part}") for part in products}
            | {part: file.load(f"blk.{index}.{part}") for part in ("attn_norm", "ffn_norm")}
            for index in range(layers)
        ]
        # Its pages become real only as they are written. numpy's own would be huge ones.
        shape = layers, 2, self.kv_heads, self.context, head_width
        self.cache = np.ndarray(
            shape, np.float16, mmap.mmap(-1, 2 * math.prod(shape), access=mmap.ACCESS_COPY)
        )
        self.length = 0

    @staticmethod
    def _frequencies(file: File, head_width: int) -> np.ndarray:
        """Of each pair of a head's features. Those past the rotated ones have 0."""
        rotated, base = (
            file.field("llama.rope.dimension_count", head_width),
            file.field("llama.rope.freq_base", 1e4),
        )
        if (scaling := file.field("llama.rope.scaling.type", "linear")) not in ("none", "linear"):
            raise ValueError(f"RoPE scaling of type {scaling!r} is not supported")
        frequencies = base ** -(np.arange(0, rotated, 2) / rotated)
        if scaling == "linear":
            frequencies /= file.field("llama.rope.scaling.factor", 1) or 1
        if "rope_freqs" in file.tensors:
            frequencies /= file.load("rope_freqs")
        return np.pad(frequencies, (0, (head_width - rotated) // 2))

    def reset(self) -> None:
        self.length = 0

    def feed(self, token_ids: Sequence[int], every: bool = False) -> np.ndarray:
        """Extends the context, and returns the next token's logits; or those after `every` token."""
        tokens = np.asarray(token_ids)
        if (
            tokens.ndim != 1
            or not len(tokens)
            or not 0 <= tokens.min() <= tokens.max() < self.embeddings.shape[1]
        ):
            raise ValueError(f"token_ids must be one or more numbers below {self.embeddings.shape[1]}")
        if self.length + len(tokens) > self.context:
            raise ValueError(
                f"the context holds {self.context} tokens, and {self.length + len(tokens)} do not fit"
            )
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
        return self.output(jd.rms_norm(x if every else x[-1], self.output_norm, eps=self.eps))


def load_tokenizer(file: File):
    """The file's vocabulary, as the tokenizers package's own description of it."""
    from tokenizers import Tokenizer

    tokens, kinds = file.field("tokenizer.ggml.tokens"), file.field("tokenizer.ggml.token_type")
    ids = {token: number for number, token in enumerate(tokens)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    special = [
        {"id": ids[t], "content": t, "special": True, **flags}
        for t, k in zip(tokens, kinds, strict=True)
        if k in (3, 4)
    ]
    if (model := file.field("tokenizer.ggml.model")) == "gpt2":
        name, merges = (
            file.field("tokenizer.ggml.pre", ""),
            [m.split(" ") for m in file.field("tokenizer.ggml.merges")],
        )
        steps = (
            [{"type": "Split", "pattern": {"Regex": WORDS[name]}, "behavior": "Isolated", "invert": False}]
            if name in WORDS
            else []
        )
        to_bytes = {
            "type": "ByteLevel",
            "add_prefix_space": False,
            "trim_offsets": False,
            "use_regex": name != "llama-bpe",
        }
        parts = {
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, to_bytes]},
            "decoder": to_bytes,
        }
    elif model == "llama":  # SentencePiece merges the pair that makes the token with the best score
        scores = file.field("tokenizer.ggml.scores")
        pairs = [
            [t[:cut], t[cut:]]
            for t in tokens
            for cut in range(1, len(t))
            if t[:cut] in ids and t[cut:] in ids
        ]
        merges, space = (
            sorted(pairs, key=lambda pair: -scores[ids["".join(pair)]]),
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        )
        parts = {
            "pre_tokenizer": {
                "type": "Metaspace",
                "replacement": "▁",
                "prepend_scheme": "first",
                "split": False,
            },
            "decoder": {"type": "Sequence", "decoders": [space, {"type": "ByteFallback"}, {"type": "Fuse"}]},
        }
    else:
        raise ValueError(f"a tokenizer of kind {model!r} is not supported")
    bpe = {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": model == "llama"}
    tokenizer = Tokenizer.from_str(
        json.dumps({"version": "1.0", "added_tokens": special, "model": bpe, **parts})
    )
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1 on


def prompt_ids(file: File, tokenizer, question: str) -> list[int]:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    tokens = file.field("tokenizer.ggml.tokens")
    first, last = (file.field(f"tokenizer.ggml.{kind}_token_id", 0) for kind in ("bos", "eos"))
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(
        file.field("tokenizer.chat_template", "{{ messages[0].content }}")
    )
    messages = [{"role": "user", "content": question}]
    text = template.render(
        messages=messages, add_generation_prompt=True, bos_token=tokens[first], eos_token=tokens[last]
    )
    ids = list(tokenizer.encode(text).ids)
    return [first, *ids] if file.field("tokenizer.ggml.add_bos_token", True) and ids[:1] != [first] else ids


def answer(model: Llama, logits: np.ndarray, ends: set[int], most: int) -> Iterator[int]:
    """Always the likeliest token."""
    for _ in range(min(most, model.context - model.length)):
        if (token := int(logits.argmax())) in ends:
            return
        yield token
        logits = model.feed([token])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=200, help="the most to write; default: 200")
    parser.add_argument("--context", type=int, help="the most to hold; default: the model's")
    parser.add_argument("--fpmath", choices=("int8", "strict"), default="int8")
    arguments = parser.parse_args()
    try:
        model, file = Llama(arguments.model, arguments.context, arguments.fpmath), File(arguments.model)
        ids = prompt_ids(file, tokenizer := load_tokenizer(file), arguments.prompt)
        model.feed(ids[:1])  # so that the speed below leaves out tracing
        model.reset()
        logits = model.feed(ids)
    except (OSError, ValueError, TypeError) as error:
        parser.error(str(error))
    ends = {file.field(f"tokenizer.ggml.{kind}_token_id", -1) for kind in ("eos", "eot")}
    written, shown, start = [], 0, time.perf_counter()
    for token in answer(model, logits, ends, arguments.tokens):
        written.append(token)
        text = tokenizer.decode(written).rstrip("\N{REPLACEMENT CHARACTER}")  # a character may span tokens
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print(f"\n[{len(written)} tokens, {len(written) / (time.perf_counter() - start):.1f} a second]")


if __name__ == "__main__":
    main()
