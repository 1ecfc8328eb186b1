"""Both gradients of random convolutions, beside PyTorch's autograd."""

import numpy as np
import pytest

import jitdnn as jd
from tests.levels import NATIVE
from tests.stress.draw import FLOATS, Draw


def gradients(torch, x, w, grad, padding, **geometry):
    """Channels first, in float64."""
    x, w = (torch.tensor(each.astype(float), requires_grad=True) for each in (x, w))
    padded = torch.nn.functional.pad(x, [margin for pair in padding[::-1] for margin in pair])
    y = getattr(torch.nn.functional, f"conv{w.ndim - 2}d")(padded, w, **geometry)
    y.backward(torch.tensor(grad.astype(float)))
    return x.grad.numpy(), w.grad.numpy()


@pytest.mark.parametrize("level", NATIVE)
@pytest.mark.parametrize("seed", range(60))
def test_both_gradients(level, seed):
    """The operands are small whole numbers, so the only rounding is that of the result."""
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    draw, rank, is_last = Draw(1000 * NATIVE.index(level) + seed), seed % 3 + 1, seed % 2 == 1
    groups, dtype = draw.choice([1, 1, 2, 3, 17]), draw.choice(FLOATS)
    inputs, outputs = (draw.size(draw.choice([1, 2]) if groups == 17 else 40) for _ in range(2))
    taps, stride, dilation = ([draw.size(most) for _ in range(rank)] for most in (8 - rank, 4, 3))
    spans = (np.array(taps) - 1) * dilation + 1
    padding = [
        draw.choice([(0, 0), (span // 2,) * 2, draw.choices(range(span + 1), k=2)]) for span in spans.tolist()
    ]
    sides = np.maximum(spans - np.sum(padding, 1), 1) + [draw.size((100, 14, 6)[rank - 1]) - 1 for _ in taps]
    steps, spare = divmod(sides + np.sum(padding, 1) - spans, stride)
    x, grad = (
        draw.whole((2, groups * channels, *pixels), dtype)
        for channels, pixels in ((inputs, sides), (outputs, steps + 1))
    )
    w = draw.whole((groups * outputs, inputs, *taps), dtype)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    for_x, for_w = (each.astype(dtype) for each in gradients(torch, x, w, grad, **geometry))

    x, grad, for_x = (np.moveaxis(each, 1, -1).copy() if is_last else each for each in (x, grad, for_x))
    options = geometry | {"channels_last": is_last, "algorithm": "direct", "isa": level}
    np.testing.assert_array_equal(jd.conv_transpose(grad, w, output_padding=spare.tolist(), **options), for_x)
    np.testing.assert_array_equal(jd.conv_weight_grad(x, grad, w.shape, **options), for_w)
