"""Other libraries' tensors. A small exporter stands in for them, so PyTorch is optional."""

import ctypes
import struct
import weakref

import numpy as np
import pytest

import jitdnn as jd
from jitdnn.api.arrays import view
from tests.matmul.products import LAYOUTS, assert_same, integers, ones, product

_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5}
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class OldExporter:
    """Speaks DLPack from before version 1, and nothing else."""

    def __init__(self, array, *, device=1, code=None, offset=0, null=False):
        self.array, self.device = array, device
        strides = [stride // array.itemsize for stride in array.strides]
        self.axes = np.array([array.shape, strides], np.int64)
        self.tensor = struct.pack(
            "PiiiBBHPPQPP",
            *(array.ctypes.data - offset if array.size and not null else 0, device, 0, array.ndim),
            *(code or _CODES[array.dtype.name.rstrip("0123456789")], 8 * array.itemsize, 1),
            *(self.axes[0].ctypes.data, 0 if array.flags.c_contiguous else self.axes[1].ctypes.data),
            *(offset, 0, 0),
        )

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, stream=None):
        return _new_capsule(self.tensor, b"dltensor", None)


class Exporter(OldExporter):
    def __init__(self, array, *, flags=0, major=1, **options):
        super().__init__(array, **options)
        self.tensor = struct.pack("IIPPQ", major, 0, 0, 0, flags) + self.tensor

    def __dlpack__(self, *, stream=None, max_version=None):
        return _new_capsule(self.tensor, b"dltensor_versioned", None)


both_versions = pytest.mark.parametrize("export", [OldExporter, Exporter])


@both_versions
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "reversed"])
def test_every_array_argument_may_be_a_tensor(rng, export, layout):
    for _ in range(2):
        a, b, c, out = (LAYOUTS[layout](integers(rng, (5, 5))) for _ in range(4))
        tensors = [export(array, offset=24) for array in (a, b, c, out)]
        options = {"bias": tensors[2], "post_ops": ["mul"]}
        assert jd.matmul(*tensors[:2], **options, post_args=[tensors[2]], out=tensors[3]) is tensors[3]
        assert_same(out, (product(a, b) + c) * c)
        assert_same(jd.Matmul(b=tensors[1], **options)(tensors[0], post_args=[tensors[2]]), out)


@both_versions
@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "int8", "uint8", "int32"])
def test_a_tensor_is_viewed_and_not_copied(export, dtype):
    array = np.zeros((4, 6), jd.bfloat16 if dtype == "bfloat16" else dtype)[::2, ::-3]
    seen = view(export(array))
    assert (seen.dtype, seen.shape, seen.strides) == (array.dtype, array.shape, array.strides)
    assert seen.ctypes.data == array.ctypes.data


def test_bfloat16_goes_in_and_out(rng):
    a, out = integers(rng, (4, 4), jd.bfloat16), np.zeros((4, 4), jd.bfloat16)
    jd.matmul(Exporter(a), Exporter(a.T), out=Exporter(out))
    assert_same(out.astype(float), product(a, a.T))


def test_empty_tensors_and_scalars():
    result = jd.matmul(Exporter(ones(2, 0)), Exporter(ones(0, 3)), bias=Exporter(ones()))
    assert_same(result, ones(2, 3))


def test_the_exporters_memory_lasts_as_long_as_the_view_and_no_longer():
    class Wrapper:
        def __init__(self, array):
            self.__dlpack__ = array.__dlpack__

    array = ones(3)
    alive, seen = weakref.ref(array), view(Wrapper(array))
    del array
    assert alive() is not None
    del seen
    assert alive() is None


@pytest.mark.parametrize("flags", [1, 2], ids=["read-only", "a copy"])
def test_a_tensor_that_cannot_take_the_result(flags):
    tensor = Exporter(ones(2, 2), flags=flags)
    assert_same(jd.matmul(tensor, tensor), 2 * ones(2, 2))
    with pytest.raises(ValueError, match="read-only"):
        jd.matmul(ones(2, 2), ones(2, 2), out=tensor)


@pytest.mark.parametrize("role", ["a", "bias", "out"])
@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"device": 2}, r"CUDA.*\.cpu\(\)"),
        ({"device": 99}, "99"),
        ({"code": 10}, "cast"),
        ({"major": 2}, "version"),
        ({"null": True}, "no memory"),
        ({"null": True, "offset": 8}, "no memory"),
    ],
)
def test_an_unusable_tensor_is_a_clear_error(role, faults, message):
    arrays = {"a": ones(2, 2), "b": ones(2, 2), role: Exporter(ones(2, 2), **faults)}
    with pytest.raises(TypeError, match=message):
        jd.matmul(**arrays)


def test_pytorch():
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    for dtype in (torch.float32, torch.bfloat16):
        a = torch.arange(24).reshape(4, 6).to(dtype)[1:, ::2] % 5
        out = torch.zeros(3, 3, dtype=dtype).T
        assert view(a).ctypes.data == a.data_ptr()
        assert jd.matmul(a, a.T, out=out) is out
        assert torch.equal(out, a @ a.T)
    for tensor, message in (
        (torch.ones(2, device="meta"), "meta"),
        (torch.ones(2, requires_grad=True), "detach"),
        (torch.ones(2, dtype=torch.complex64).conj().imag, "resolve_neg"),
        (torch._efficientzerotensor(2), "clone"),
    ):
        with pytest.raises(TypeError, match=message):
            jd.matmul(tensor, ones(2))
