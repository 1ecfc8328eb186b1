"""One of each thing that can be pickled, with a use for it. The files here hold these, so never edit one."""

import numpy as np

import jitdnn as jd


def _values(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape)) * 7 % 11 - 5).reshape(shape).astype(dtype)


def _csr():
    return jd.CSR(_values(4, dtype=np.float16), np.array([2, 0, 0, 4]), np.array([0, 1, 1, 4]), (3, 5))


def samples():
    quantised = {"zero_point": 3, "scale": _values(9) / 4, "post_ops": [("clip", 0, 90)], "dtype": np.uint8}
    window = {
        "stride": (2, 1),
        "padding": [(0, 1), 1],
        "dilation": (1, 2),
        "groups": 2,
        "channels_last": True,
    }
    return {
        "dense": jd.Matmul(b=_values(5, 19), bias=_values(19), post_ops=["relu"], threads=2),
        "left": jd.Matmul(a=_values(3, 5, dtype=jd.bfloat16), fpmath="bf16", accumulation="relaxed"),
        "quantised": jd.Matmul(b=_values(5, 9, dtype=np.int8), **quantised),
        "list": jd.Matmul(b=_values(5, 2).tolist()),
        "sparse": jd.Matmul(a=_csr(), scale=2),
        "sparse on the right": jd.Matmul(b=_csr().T),
        "conv": jd.Conv(_values(6, 2, 3, 2), bias=_values(6), algorithm="direct", **window),
        "same": jd.Conv(_values(2, 5, 3), padding="same"),
        "blocked": jd.reorder(_values(1, 5, 2, 3), "nChw4c", dtype=np.float16),
        "csr": _csr(),
        "transposed": _csr().T,
    }


def results(things):
    """As plain values, which compare with ==."""
    x = _values(5, 5)
    arrays = [
        *(things[name](x) for name in ("dense", "left", "sparse", "sparse on the right")),
        things["list"](x.astype(np.float16)),
        things["quantised"](x.astype(np.uint8)),
        things["conv"](_values(1, 6, 5, 4)),
        things["same"](x[None]),
        things["blocked"].data,
        np.asarray(things["blocked"]),
        jd.matmul(things["csr"], x),
        jd.matmul(x, things["transposed"]),
    ]
    return [(array.dtype.name, array.astype(float).tolist()) for array in arrays]


@jd.jit
def smoothed(x):
    return (x[:, 1:] + x[:, :-1]) / 2
