"""The command line of llama.py: a GGUF file's tokenizer and chat template, and an answer as it is written."""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

try:
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from tokenizers import Tokenizer
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}: in jitdnn\'s checkout, run pip install ".[llama]"') from None

SPECIAL_KINDS = 3, 4  # of tokens: control, and user-defined
WORDS = {  # how a byte-level tokenizer cuts text before it merges, by the file's name for that
    "llama-bpe": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "smollm": r"\p{N}",
}


def byte_level(file, ids: dict[str, int]) -> tuple[list, dict, dict]:
    """Its merges, how it cuts text, and how it joins tokens."""
    name = file.field("tokenizer.ggml.pre", "")
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    to_bytes["use_regex"] = name != "llama-bpe"
    split = {"type": "Split", "pattern": {"Regex": WORDS.get(name)}, "behavior": "Isolated", "invert": False}
    cuts = {"type": "Sequence", "pretokenizers": [split, to_bytes] if name in WORDS else [to_bytes]}
    return [merge.split(" ") for merge in file.field("tokenizer.ggml.merges")], cuts, to_bytes


def sentence_piece(file, ids: dict[str, int]) -> tuple[list, dict, dict]:
    """The same. It merges the pair that makes the token with the best score."""
    scores = file.field("tokenizer.ggml.scores")
    pairs = ([token[:cut], token[cut:]] for token in ids for cut in range(1, len(token)))
    merges = [pair for pair in pairs if pair[0] in ids and pair[1] in ids]
    merges.sort(key=lambda pair: -scores[ids["".join(pair)]])
    cuts = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    space = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    return merges, cuts, {"type": "Sequence", "decoders": [space, {"type": "ByteFallback"}, {"type": "Fuse"}]}


def load_tokenizer(file):
    """The file's vocabulary, as the tokenizers package's own description of it."""
    tokens, kinds = file.field("tokenizer.ggml.tokens"), file.field("tokenizer.ggml.token_type")
    if (model := file.field("tokenizer.ggml.model")) not in ("gpt2", "llama"):
        raise ValueError(f"a tokenizer of kind {model!r} is not supported")
    ids = {token: number for number, token in enumerate(tokens)}
    merges, cuts, joins = (byte_level if model == "gpt2" else sentence_piece)(file, ids)
    special = [token for token, kind in zip(tokens, kinds, strict=True) if kind in SPECIAL_KINDS]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    description = {
        "version": "1.0",
        "added_tokens": [{"id": ids[token], "content": token, "special": True, **flags} for token in special],
        "model": {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": model == "llama"},
        "pre_tokenizer": cuts,
        "decoder": joins,
    }
    tokenizer = Tokenizer.from_str(json.dumps(description))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1 on


def prompt_ids(file, tokenizer, question: str) -> list[int]:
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


def answer(model, logits: np.ndarray, ends: set[int], most: int) -> Iterator[int]:
    """Always the likeliest token."""
    for _ in range(min(most, model.context - model.length)):
        if (token := int(logits.argmax())) in ends:
            return
        yield token
        logits = model.feed([token])


def chat(open_model, open_file) -> None:
    """Takes llama.py's `Llama` and `File`."""
    parser = argparse.ArgumentParser(description="Chat with a Llama in a GGUF file.")
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?", help="default: %(default)s")
    parser.add_argument("--tokens", type=int, default=200, help="the most to write; default: 200")
    parser.add_argument("--context", type=int, help="the most to hold; default: the model's")
    rounding = "int8, the default, rounds the activations beside quantised weights"
    parser.add_argument("--fpmath", choices=("int8", "strict"), default="int8", help=rounding)
    arguments = parser.parse_args()
    try:
        model = open_model(arguments.model, arguments.context, arguments.fpmath)
        file = open_file(arguments.model)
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
