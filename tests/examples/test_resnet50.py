"""ResNet-50 beside ONNX Runtime, on the real weights."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import jitdnn as jd
from bench import onnx_models
from examples import resnet50, resnet50_onnx
from tests.onnx.building import Graph

DRAWINGS = [Image.effect_mandelbrot((320, 240), (-2, -1, 1, 1), 50), Image.radial_gradient("L")]


@pytest.fixture(scope="module")
def folder(hub_folder):
    hub_folder(resnet50_onnx.CLASS_NAMES, "config.json")
    return Path(hub_folder(resnet50_onnx.MODEL, "model.safetensors"))


def top_five(logits):
    return np.argsort(logits)[:, :-6:-1].tolist()


def test_it_agrees_with_onnx_runtime(folder):
    source, images = resnet50_onnx.export(folder), np.concatenate(list(map(resnet50.prepare, DRAWINGS)))
    (expected,) = onnx_models.session(source, threads=1).run(None, {"images": images})
    logits = jd.load(source, strict=True)(images)
    assert top_five(logits) == top_five(expected)
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    rounded = jd.load(source, fpmath="bf16")(images)
    assert np.linalg.norm(rounded - expected) < 0.03 * np.linalg.norm(expected)


def test_it_runs_with_no_arguments(folder, command):
    assert "nematode" in command(resnet50)[0]


def test_it_takes_an_image_and_a_model(folder, command, tmp_path):
    DRAWINGS[0].convert("RGBA").save(tmp_path / "é.png")
    (tmp_path / "model.onnx").write_bytes(source := resnet50_onnx.export(folder))
    best = (
        onnx_models.session(source, threads=1)
        .run(None, {"images": resnet50.prepare(DRAWINGS[0])})[0]
        .argmax()
    )
    assert (
        f"class {best}"
        in command(resnet50, tmp_path / "é.png", "--model", tmp_path / "model.onnx", "--precision", "bf16")[0]
    )


def test_bad_input_is_named(refusal, tmp_path):
    assert "absent.jpg" in refusal(resnet50, tmp_path / "absent.jpg")
    assert "model.safetensors" in refusal(resnet50, "--weights", tmp_path)
    save_file({"other": np.ones(1)}, tmp_path / "model.safetensors")
    assert "lack 'conv1.weight'" in refusal(resnet50, "--weights", tmp_path)
    g = Graph()
    (tmp_path / "relu.onnx").write_bytes(
        g.model(g.Relu(g.input(resnet50.prepare(DRAWINGS[0])))).SerializeToString()
    )
    assert "no classifier" in refusal(resnet50, "--model", tmp_path / "relu.onnx")
    (tmp_path / "text.jpg").write_text("no picture")
    assert "cannot identify image" in refusal(resnet50, tmp_path / "text.jpg")
