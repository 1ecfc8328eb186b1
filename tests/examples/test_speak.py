"""The Piper voice, whose shapes depend on its data, beside ONNX Runtime."""

import sys
import wave

import numpy as np
import pytest

import jitdnn as jd
from bench import onnx_models
from examples import speak


@pytest.fixture(scope="module")
def voice(hub_folder):
    return hub_folder(speak.VOICES, speak.VOICE, f"{speak.VOICE}.json") + speak.VOICE


def test_without_noise_it_agrees_with_onnx_runtime(voice):
    ids = np.random.default_rng(0).integers(1, 100, (1, 9))
    feed = {"input": ids, "input_lengths": np.array([9]), "scales": np.float32([0, 1, 0])}
    (expected,), sound = (
        onnx_models.session(voice, threads=1).run(None, feed),
        jd.load(voice, strict=True)(**feed),
    )
    assert sound.shape == expected.shape
    assert np.linalg.norm(sound - expected) < 1e-3 * np.linalg.norm(expected)


def test_it_writes_a_greeting(voice, command, tmp_path):
    assert "s of speech" in command(speak, "-o", tmp_path / "é.wav")[0]
    with wave.open(str(tmp_path / "é.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        assert 0.3 < len(samples) / file.getframerate() < 4
    assert samples.std() > 300


def test_a_missing_voice_is_named(refusal, tmp_path):
    assert "absent.onnx.json" in refusal(speak, "--voice", tmp_path / "absent.onnx")


def test_a_wrong_description_and_a_missing_tool_are_named(refusal, tmp_path, monkeypatch):
    arguments, description = ("--voice", tmp_path / "voice.onnx"), tmp_path / "voice.onnx.json"
    for content in ("no JSON", "{}", "[]"):
        description.write_text(content)
        assert "voice.onnx.json does not describe" in refusal(speak, *arguments)
    description.write_text('{"audio": {"sample_rate": 16000}, "espeak": {"voice": "en"}}')
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "--phonemes" in refusal(speak, "Hello", *arguments)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert 'pip install ".[examples]"' in refusal(speak)
