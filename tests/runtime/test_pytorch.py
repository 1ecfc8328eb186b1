"""What DLPack does not say of a PyTorch tensor: whether it has memory, and that it was written to."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import jitdnn as jd
from tests.matmul.products import ones
from tests.runtime.test_dlpack import Exporter
from tests.runtime.test_refused_arrays import DENSE_INPUTS, FACTORS, IDENTITY, OUTS, X, each


class StandIn(Exporter):
    """A tensor that is its own storage."""

    layout, _version = "torch.strided", 0

    def __init__(self, array):
        super().__init__(array)
        self.size = array.nbytes

    def untyped_storage(self):
        return SimpleNamespace(
            device=SimpleNamespace(type="cpu"),
            data_ptr=lambda: self.size and self.array.ctypes.data,
            nbytes=lambda: self.size,
            resize_=lambda size: setattr(self, "size", size),
        )

    def numel(self):
        return self.array.size

    def is_neg(self):
        return False

    _is_zerotensor = is_neg

    def increment_version(self):
        self._version += 1


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is optional")


@pytest.fixture(params=["stand-in", "pytorch"])
def tensor_of(request, monkeypatch):
    if request.param == "pytorch":
        return request.getfixturevalue("torch").tensor
    graph = SimpleNamespace(increment_version=StandIn.increment_version)
    monkeypatch.setitem(
        sys.modules, "torch", SimpleNamespace(Tensor=StandIn, autograd=SimpleNamespace(graph=graph))
    )
    return lambda array: StandIn(array.copy())


@each(FACTORS | DENSE_INPUTS | OUTS | {"in a list": lambda x: jd.cast([X, x], "f4")})
@pytest.mark.parametrize("size", [0, 15])
def test_a_storage_that_has_shrunk(tensor_of, use, size):
    tensor = tensor_of(X)
    tensor.untyped_storage().resize_(size)
    with pytest.raises(TypeError, match="memory"):
        use(tensor)


@each({"operand": jd.neg, "out": OUTS["neg's out"], "zero_pad": jd.zero_pad, "data": lambda x: x.data})
def test_a_storage_that_is_freed_under_a_blocked(tensor_of, use):
    tensor = tensor_of(ones(8))
    blocked = jd.Blocked(tensor, (2, 2), "aB4b")
    tensor.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="freed"):
        use(blocked)


def test_offsets_and_strides_count_towards_the_storages_size(torch):
    tensor = torch.ones(6, 6)[2:5, 1:4:2]
    tensor.untyped_storage().resize_(4 * 28)
    assert (jd.neg(tensor) == -1).all()
    assert jd.neg(tensor[:0]).shape == (0, 2)
    for size in (4 * 28 - 1, 0):
        tensor.untyped_storage().resize_(size)
        with pytest.raises(TypeError, match="memory"):
            jd.neg(tensor)


@pytest.mark.parametrize("offset", [0, 1])
def test_tensors_that_only_stand_for_values(torch, offset):
    def refused(tensor):
        with pytest.raises(TypeError, match="no memory"):
            jd.neg(tensor)
        return tensor

    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(3)[offset:]
    refused(fake)
    refused(torch.ones(3, device="meta")[offset:])
    refused(torch.Tensor._make_wrapper_subclass(Wrapper, (2,), (1,), offset))
    for transform in (torch.func.functionalize, torch.func.vmap):
        transform(refused)(torch.ones(3, 2)[offset:])


def test_a_sparse_tensor(torch):
    with pytest.raises(TypeError, match="to_dense"):
        jd.neg(torch.ones(2).to_sparse())


DENSE = jd.Matmul(b=X)
WRITES = OUTS | {
    "a prepared out": lambda x: DENSE(X, out=x),
    "a sparse product's out": lambda x: jd.matmul(IDENTITY, X, out=x),
    "the reference's out": lambda x: jd.softmax(X, out=x, isa="reference"),
    "a plain Blocked": lambda x: jd.neg(X, out=jd.Blocked(x, (2, 2), "ba")),
    "a Blocked": lambda x: jd.neg(X, out=jd.Blocked(x, (2, 2), "aB2b")),
    "pad into a Blocked": lambda x: jd.pad(X, 0, out=jd.Blocked(x, (2, 2), "aB2b")),
    "reorder into a Blocked": lambda x: jd.reorder(X, "aB2b", out=jd.Blocked(x, (2, 2), "aB2b")),
    "zero_pad": lambda x: jd.zero_pad(jd.Blocked(x, (2, 1), "aB2b")),
}


@each(WRITES)
def test_every_write_is_recorded(tensor_of, use):
    tensor = tensor_of(X)
    for _ in range(3):  # repeated calls may take the fast entry
        before = tensor._version
        use(tensor)
        assert tensor._version > before


def test_reading_is_not_recorded(tensor_of):
    tensor = tensor_of(X)
    before = tensor._version
    jd.matmul(tensor, jd.Blocked(tensor, (2, 2), "aB2b"), bias=tensor)
    assert tensor._version == before


@each(WRITES)
def test_backward_refuses_a_saved_tensor_that_was_overwritten(torch, use):
    weights, saved = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    loss = (weights * saved).sum()
    use(saved.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_inference_tensor_has_no_version_to_record(torch):
    with torch.inference_mode():
        out = torch.zeros(2, 2)
    assert np.array_equal(jd.neg(X, out=out), -X)
