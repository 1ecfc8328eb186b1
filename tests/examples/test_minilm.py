"""MiniLM beside ONNX Runtime, on the real weights."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import jitdnn as jd
from bench import onnx_models

pytest.importorskip("tokenizers", minversion="1")  # which needs Python 3.11
minilm = importlib.import_module("examples.minilm")

SENTENCES = ["", "Zürich 東京 🙂", "The quick brown fox jumps over the lazy dog.", "one more word, " * 100]


@pytest.fixture(scope="module")
def folder(hub_folder):
    hub_folder(*onnx_models.MINILM)
    return Path(hub_folder(minilm.MODEL, "model.safetensors", "tokenizer.json"))


@pytest.mark.parametrize(("dtype", "least"), [("float32", 0.9999), ("bfloat16", 0.999)])
def test_a_padded_batch_agrees_with_onnx_runtime_on_each_sentence_alone(folder, dtype, least):
    (weights, tokenizer), peer = minilm.load(folder), onnx_models.minilm(threads=1)
    tokens, mask = minilm.tokenize(tokenizer, SENTENCES)
    assert tokens.shape == (4, minilm.MOST_TOKENS)
    for ours, row, length in zip(
        minilm.MiniLM(weights, dtype)(tokens, mask), tokens, mask.sum(1), strict=True
    ):
        theirs = peer(row[None, :length], np.ones((1, length), np.int64))[0].mean(0)
        assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) > least


def test_a_new_length_needs_no_new_kernel(folder):
    model = minilm.MiniLM(minilm.load(folder)[0])

    def kernels_for(length):
        before = jd.cache_info().misses
        model(*np.ones((2, 1, length), np.int64))
        return jd.cache_info().misses - before

    kernels_for(103)
    assert kernels_for(109) == 0


def test_it_runs_with_no_arguments(folder, command):
    same, alike, unlike = map(float, command(minilm)[1].split()[:3])
    assert same == 1 > alike > 0.5 > 0.1 > unlike


def test_it_takes_sentences_and_a_folder(folder, command):
    assert command(minilm, "Hi", "--weights", folder, "--precision", "bf16")[1].split() == ["1.00", "Hi"]


def test_bad_input_is_named(refusal, tmp_path):
    assert "tokenizer.json" in refusal(minilm, "--weights", tmp_path)
    (tmp_path / "tokenizer.json").write_text("{")
    assert "error" in refusal(minilm, "--weights", tmp_path)
