"""A tiny random Llama, in each kind of file, beside the same model in plain float64."""

from pathlib import Path

import gguf
import numpy as np
import pytest

import jitdnn as jd
from examples import llama, llama_chat
from tests.jit.checking import normal

WIDTH, HIDDEN, HEADS, KV_HEADS, LAYERS, BASE = 64, 96, 4, 2, 2, 500.0
VOCABULARY = ["<s>", "</s>", "a", "b", "ab", "Ġ", "Ġab", "?", *(chr(code) for code in range(99, 123))]


@pytest.fixture(autouse=True)
def as_a_script(monkeypatch):
    """Which finds the files beside it."""
    monkeypatch.syspath_prepend(Path(llama.__file__).parent)


def write(path, kind="F16", is_tied=True, architecture="llama", tokenizer="gpt2"):
    """Returns the weights as the file holds them."""
    file, weights = gguf.GGUFWriter(path, architecture), {}
    for key, value in {
        "block_count": LAYERS,
        "embedding_length": WIDTH,
        "context_length": 300,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KV_HEADS,
    }.items():
        file.add_uint32(f"llama.{key}", value)
    file.add_float32("llama.rope.freq_base", BASE)
    file.add_float32("llama.attention.layer_norm_rms_epsilon", 1e-5)
    file.add_tokenizer_model(tokenizer)
    file.add_token_list([each.replace("Ġ", "▁") if tokenizer == "llama" else each for each in VOCABULARY])
    file.add_token_types([3, 3] + [1] * 30)
    file.add_token_scores([-float(number) for number in range(32)])
    file.add_token_merges(["a b", "Ġ ab"])
    file.add_bos_token_id(0)
    file.add_eos_token_id(1)
    file.add_chat_template("{% for message in messages %}{{ message.content }}{% endfor %}?")
    narrow = WIDTH * KV_HEADS // HEADS
    parts = {
        "attn_norm": (WIDTH,),
        "ffn_norm": (WIDTH,),
        "attn_k": (narrow, WIDTH),
        "attn_v": (narrow, WIDTH),
    }
    parts |= dict.fromkeys(("attn_q", "attn_output"), (WIDTH, WIDTH)) | {"ffn_down": (WIDTH, HIDDEN)}
    parts |= dict.fromkeys(("ffn_gate", "ffn_up"), (HIDDEN, WIDTH))
    shapes = {f"blk.{layer}.{part}": shape for layer in range(LAYERS) for part, shape in parts.items()}
    shapes |= {"output_norm": (WIDTH,), **dict.fromkeys(["token_embd", "output"][: 2 - is_tied], (32, WIDTH))}
    for seed, (name, shape) in enumerate(shapes.items()):
        own = gguf.GGMLQuantizationType[kind if shape[1:] else "F32"]
        data = (
            gguf.quantize(normal(*shape, seed=seed) / 8 + (len(shape) == 1), own)
            if kind != "I8"
            else np.ones(shape, "i1")
        )
        file.add_tensor(f"{name}.weight", data, raw_dtype=own if kind != "I8" else None)
        weights[name] = gguf.dequantize(data, own).astype(float) if kind != "I8" else None
    for finish in (
        file.write_header_to_file,
        file.write_kv_data_to_file,
        file.write_tensors_to_file,
        file.close,
    ):
        finish()
    return weights


def logits(weights, tokens):
    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[name]

    def heads(x, name, turns=1):
        y = (x @ weights[name].T).reshape(len(x), -1, WIDTH // HEADS)
        return (y.view(complex) * turns).view(float).repeat(HEADS // y.shape[1], 1)

    x = weights["token_embd"][tokens]
    turns = np.exp(1j * np.arange(len(x))[:, None, None] * BASE ** -np.arange(0, 1, 2 * HEADS / WIDTH))
    for name in (f"blk.{layer}." for layer in range(LAYERS)):
        h = norm(x, name + "attn_norm")
        scores = np.einsum("qhd,khd->hqk", heads(h, name + "attn_q", turns), heads(h, name + "attn_k", turns))
        powers = np.exp(scores / 4) * np.tri(len(x))
        mixed = np.einsum("hqk,khd->qhd", powers / powers.sum(-1, keepdims=True), heads(h, name + "attn_v"))
        x = x + mixed.reshape(x.shape) @ weights[name + "attn_output"].T
        gate, up = (norm(x, name + "ffn_norm") @ weights[name + part].T for part in ("ffn_gate", "ffn_up"))
        x = x + gate / (1 + np.exp(-gate)) * up @ weights[name + "ffn_down"].T
    return norm(x, "output_norm") @ weights.get("output", weights["token_embd"]).T


@pytest.mark.parametrize(
    ("kind", "is_tied"),
    [("F32", False), ("F16", True), ("BF16", False), ("Q4_0", True), ("Q5_1", False), ("Q8_0", True)],
)
def test_a_prompt_and_then_single_tokens(tmp_path, rng, kind, is_tied):
    tokens = rng.integers(0, 32, 270)
    wanted = logits(write(tmp_path / "model", kind, is_tied), tokens)
    for fpmath, error in (("strict", 3e-3), ("int8", 0.06)):  # the cache is float16
        model = llama.Llama(tmp_path / "model", fpmath=fpmath)
        got = [*model.feed(tokens[:265], every=True), *(model.feed([token]) for token in tokens[265:])]
        assert np.linalg.norm(got - wanted, axis=1).max() < error * np.linalg.norm(wanted, axis=1).max()


def test_the_context_grows_with_no_new_trace_or_kernel(tmp_path):
    write(tmp_path / "model", "Q4_0")
    first = (model := llama.Llama(tmp_path / "model")).feed([5])
    before = len(llama.Llama._step._traces._known), jd.cache_info().misses
    for _ in range(299):
        model.feed([7])
    assert len(llama.Llama._step._traces._known) <= before[0] and jd.cache_info().misses == before[1]
    for tokens, words in (([7], "holds 300"), ([32], "below 32"), ([], "one or more")):
        with pytest.raises(ValueError, match=words):
            model.feed(tokens)
    model.reset()
    assert np.array_equal(model.feed([5]), first)


@pytest.mark.parametrize(("kind", "ids"), [("gpt2", [0, 4, 6, 7]), ("llama", [0, 6, 6, 7])])
def test_the_files_tokenizer_and_template(tmp_path, command, kind, ids):
    write(tmp_path / "model", tokenizer=kind)
    tokenizer = llama_chat.load_tokenizer(file := llama.File(tmp_path / "model"))
    assert llama_chat.prompt_ids(file, tokenizer, "ab ab") == ids
    assert tokenizer.decode(ids[1:]).strip() == "ab ab?"
    assert command(llama, tmp_path / "model", "ab", "--tokens", 5)[-1].endswith("a second]")


def test_bad_files_are_named(tmp_path, refusal):
    path = tmp_path / "model"
    assert "No such file" in refusal(llama, path)
    write(path, architecture="mamba")
    assert "'mamba'" in refusal(llama, path)
    write(path, "I8")
    assert "I8" in refusal(llama, path)
    write(path)
    assert "do not fit" in refusal(llama, path, "ab ab ab", "--context", 3)
    content = path.read_bytes()
    for length in (0, 3, 30, 500, len(content) // 2, len(content) - 40):
        path.write_bytes(content[:length])
        assert "cut short" in refusal(llama, path)
