"""Reads a DLPack tensor's description, so that numpy can view its memory.

`np.from_dlpack` would not do: it refuses bfloat16, and makes older exporters' tensors read-only.
"""

import ctypes
import struct
import sys
from typing import Any

import numpy as np
import numpy.typing as npt

_HOST_DEVICES = (1, 3, 11)  # the CPU, and its memory when pinned by CUDA or ROCm
_DEVICE_NAMES = {2: "CUDA", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 13: "CUDA", 14: "oneAPI"}
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY, _IS_A_COPY = 1, 2
_NO_MEMORY = "it has no memory, as with a meta, fake, wrapper or freed tensor: pass one that holds its values"

_VERSIONED_HEAD = struct.Struct("IIPPQ")  # major, minor, context, deleter, flags
_TENSOR = struct.Struct(
    "PiiiBBHPPQ"
)  # data, device, its index, rank, code, bits, lanes, shape, strides, offset

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def capsule_pointer(capsule: object) -> tuple[bytes | None, int]:
    """A PyCapsule's name, and the address that it holds."""
    name = _capsule_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return name, _capsule_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def _read(layout: struct.Struct, address: int) -> tuple[Any, ...]:
    return layout.unpack(ctypes.string_at(address, layout.size))


def _require_host(device: int) -> None:
    if device not in _HOST_DEVICES:
        name = _DEVICE_NAMES.get(device, f"DLPack type {device}")
        raise BufferError(f"it is on a {name} device: move it to the CPU, as with .cpu()")


def _is_pytorch(tensor: object) -> bool:
    """Whoever made such a tensor has imported PyTorch, so there is no need to do that here."""
    return isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ()))


def _pytorch_storage(tensor: Any) -> Any:
    """Refuses what PyTorch would export with a stray address or with wrong values."""
    if str(tensor.layout) != "torch.strided":
        raise BufferError(f"its layout is {tensor.layout}: make it dense, as with .to_dense()")
    if tensor.is_neg():
        raise BufferError("its negation is pending: apply it with .resolve_neg()")
    if tensor._is_zerotensor():
        raise BufferError("it stands for zeros, and has no memory: give it some with .clone()")
    try:
        storage = tensor.untyped_storage()
        has_memory = storage.device.type != "meta" and storage.data_ptr()
    except RuntimeError:  # a wrapper around other tensors
        has_memory = False
    if not has_memory and tensor.numel():
        raise BufferError(_NO_MEMORY)
    return storage if tensor.numel() else None


def _export(tensor: Any) -> object:
    if hasattr(tensor, "__dlpack_device__"):  # asked first, since exporting from a GPU waits for its work
        _require_host(int(tensor.__dlpack_device__()[0]))
    try:
        return tensor.__dlpack__(max_version=(1, 0))
    except TypeError:  # an exporter from before version 1.0
        return tensor.__dlpack__()


class Tensor:
    """`np.asarray` views this as opaque elements of the right size; `type_name` says what they are.

    The capsule is kept and never consumed, so its own destructor frees the tensor after the last view.
    """

    def __init__(self, tensor: object) -> None:
        self._exporter = tensor
        self._storage = _pytorch_storage(tensor) if _is_pytorch(tensor) else None
        self._capsule = _export(tensor)
        name, address = capsule_pointer(self._capsule)
        flags = 0
        if name == b"dltensor_versioned":
            major, *_, flags = _read(_VERSIONED_HEAD, address)
            if major != 1:
                raise BufferError(f"it has version {major} of DLPack, not version 1")
            address += _VERSIONED_HEAD.size
        elif name != b"dltensor":
            raise BufferError(f"it gave a capsule named {name!r}")
        data, device, _, rank, code, bits, lanes, shape, strides, offset = _read(_TENSOR, address)
        _require_host(device)
        if code not in _TYPE_NAMES or lanes != 1 or bits % 8:
            raise BufferError(f"its type (DLPack code {code}, {lanes} x {bits} bits) is unknown: cast it")
        self.type_name = "bool" if _TYPE_NAMES[code] == "bool" else f"{_TYPE_NAMES[code]}{bits}"
        size, axes = bits // 8, struct.Struct(f"{rank}q")
        lengths = _read(axes, shape)
        if not data and all(lengths):
            raise BufferError(_NO_MEMORY)
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"|V{size}",
            "shape": lengths,
            "strides": tuple(step * size for step in _read(axes, strides)) if strides else None,
            # Writing to a copy would be lost. An empty tensor may have no address, which numpy rejects.
            "data": (data + offset or address, bool(flags & (_READ_ONLY | _IS_A_COPY))),
        }
        self._start = self._end = data + offset
        if self._storage is not None:  # PyTorch has no negative strides
            array = np.asarray(self)
            self._end += size + sum((n - 1) * step for n, step in zip(lengths, array.strides, strict=True))
        if not self.has_memory():
            raise BufferError("its storage has too little memory for its shape: resize the storage to fit")

    def has_memory(self) -> bool:
        """PyTorch can shrink or move a storage under its tensors, even after they were exported."""
        if self._storage is None:
            return True
        first = self._storage.data_ptr()
        return bool(first <= self._start and self._end <= first + self._storage.nbytes())

    def record_write(self) -> None:
        """Tells autograd, which then refuses to compute a gradient from the values that it had saved."""
        if _is_pytorch(self._exporter):
            sys.modules["torch"].autograd.graph.increment_version(self._exporter)


def tensor_behind(array: npt.NDArray[Any]) -> Tensor | None:
    """The tensor that `array` is a view of, if any."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, Tensor) else None
