"""A stored `Quantized` holds the packed layout itself, so a change to that needs a migration."""

import pickle
from pathlib import Path

import gguf
import numpy as np

STORED = Path(__file__).with_name("quantized1.pickle")


def test_format_version_1_opens():
    """The file maps names to a matrix and its source: GGUF's blocks, or the codes, scales and zero points."""
    things = pickle.loads(STORED.read_bytes())
    assert len(things) == 10
    for name, (matrix, source) in things.items():
        if name.startswith("Q"):
            wanted = gguf.quants.dequantize(source, gguf.GGMLQuantizationType[name]).T
        else:
            codes, scales, zero_points = (each.astype(np.float32) for each in source)
            wanted = scales.repeat(12, 0)[:30] * (codes - zero_points.repeat(12, 0)[:30])
        assert np.array_equal(matrix, wanted), name
        assert np.allclose(np.eye(len(wanted), dtype=np.float32) @ matrix, wanted, atol=1e-5), name
