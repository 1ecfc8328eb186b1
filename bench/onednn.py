"""oneDNN 3, through its C API. Its objects are never destroyed: a process times one suite and ends."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from cffi import FFI

from bench.native import native_loop
from jitdnn.cli.arrays import Array
from jitdnn.cli.timing import Loop

NAME = "libdnnl.so.3"

# Values of the enumerations in dnnl_types.h.
_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6}
_CPU_ENGINE, _IN_ORDER_STREAM, _ANY_FORMAT, _UNIMPLEMENTED = 1, 1, 1, 3
_QUERY_NAME, _QUERY_WEIGHTS = 8, 131
_SOURCE, _DESTINATION, _WEIGHTS = 1, 17, 33
_TAGS = {"nchw": 5, "nhwc": 22, "nChw16c": 78}
_INFERENCE, _AUTOMATIC_ALGORITHM = 96, 3

_ALLOCATE = -1  # as a memory's address: oneDNN allocates it

ffi: Any = FFI()
ffi.cdef("""
    typedef void *handle;
    typedef struct { int role; handle memory; } argument;
    const int *dnnl_version(void);
    int dnnl_engine_create(handle *, int kind, size_t index);
    int dnnl_stream_create(handle *, handle engine, unsigned flags);
    int dnnl_memory_desc_create_with_tag(handle *, int rank, const int64_t *shape, int type, int tag);
    int dnnl_memory_desc_create_with_strides(handle *, int rank, const int64_t *shape, int type,
                                             const int64_t *strides);
    int dnnl_memory_desc_create_with_csr_encoding(handle *, int rank, const int64_t *shape, int type,
                                                  int64_t entries, int index_type, int pointer_type);
    int dnnl_memory_create(handle *, handle layout, handle engine, void *address);
    int dnnl_memory_create_v2(handle *, handle layout, handle engine, int count, void **addresses);
    int dnnl_convolution_forward_primitive_desc_create(
        handle *, handle engine, int pass, int algorithm, handle source, handle weights, handle bias,
        handle destination, const int64_t *strides, const int64_t *gaps, const int64_t *before,
        const int64_t *after, handle attributes);
    int dnnl_matmul_primitive_desc_create(handle *, handle engine, handle source, handle weights,
                                          handle bias, handle destination, handle attributes);
    int dnnl_reorder_primitive_desc_create(handle *, handle source, handle source_engine,
                                           handle destination, handle destination_engine, handle attributes);
    int dnnl_primitive_desc_query(handle description, int what, int index, void *answer);
    handle dnnl_primitive_desc_query_md(handle description, int what, int index);
    int dnnl_primitive_create(handle *, handle description);
    int dnnl_primitive_execute(handle primitive, handle stream, int count, const argument *);
""")

_borrowed: list[object] = []  # memory that oneDNN's objects point into


def version() -> str:
    major, minor, patch = _library().dnnl_version()[0:3]
    return f"oneDNN {major}.{minor}.{patch}"


def matmul(a: Array, weights: Array, out: Array) -> Loop | None:
    """`out = a @ weights`, packed beforehand as oneDNN prefers; None if it has no optimised kernel."""
    layouts = _layout(a), _any_layout(weights), ffi.NULL, _layout(out)
    return _with_weights(_describe("matmul", _engine(), *layouts, ffi.NULL), a, weights, out)


def conv(x: Array, weights: Array, out: Array, stride: int, padding: int) -> Loop | None:
    """Likewise in 2-D. The axes of the images are (N, C, H, W), whatever their strides."""
    if (groups := x.shape[1] // weights.shape[1]) > 1:
        weights = weights.reshape(groups, -1, *weights.shape[1:])
    layouts = _layout(x), _any_layout(weights), ffi.NULL, _layout(out)
    window = ((size, size) for size in (stride, 0, padding, padding))
    how = _engine(), _INFERENCE, _AUTOMATIC_ALGORITHM
    return _with_weights(_describe("convolution_forward", *how, *layouts, *window, ffi.NULL), x, weights, out)


def sparse_matmul(a: Any, b: Array, out: Array) -> Loop | None:
    """`a` is a scipy CSR array."""
    parts = a.data, a.indices, a.indptr
    value_type, *index_types = (_TYPES[part.dtype.name] for part in parts)
    layout = _create("memory_desc_create_with_csr_encoding", 2, a.shape, value_type, a.nnz, *index_types)
    description = _describe("matmul", _engine(), layout, _layout(b), ffi.NULL, _layout(out), ffi.NULL)
    if description is None:
        return None
    source = _create("memory_create_v2", layout, _engine(), len(parts), list(map(_address, parts)))
    return _loop(description, {_SOURCE: source, _WEIGHTS: _memory(b), _DESTINATION: _memory(out)})


def reorder(source: Any, target: Any) -> Loop:
    """Between two `Blocked` images."""
    arrays = source, target
    layouts = [
        _create("memory_desc_create_with_tag", 4, each.shape, _TYPES[each.dtype.name], _TAGS[each.tag])
        for each in arrays
    ]
    description = _create(
        "reorder_primitive_desc_create", layouts[0], _engine(), layouts[1], _engine(), ffi.NULL
    )
    memories = (
        _create("memory_create", layout, _engine(), _address(each.data))
        for layout, each in zip(layouts, arrays, strict=True)
    )
    return _loop(description, dict(zip((_SOURCE, _DESTINATION), memories, strict=True)))


def _with_weights(description: Any, a: Array, weights: Array, out: Array) -> Loop | None:
    if description is None:
        return None
    packed = _reordered(weights, _library().dnnl_primitive_desc_query_md(description, _QUERY_WEIGHTS, 0))
    return _loop(description, {_SOURCE: _memory(a), _WEIGHTS: packed, _DESTINATION: _memory(out)})


def _describe(kind: str, *arguments: object) -> Any:
    """A primitive's description; None in place of a reference kernel, which nobody would run for speed."""
    try:
        description = _create(f"{kind}_primitive_desc_create", *arguments)
    except NotImplementedError:
        return None
    name = ffi.new("char **")
    _call("primitive_desc_query", description, _QUERY_NAME, 0, name)
    return None if ffi.string(name[0]).startswith(b"ref") else description


def _reordered(array: Array, layout: Any) -> Any:
    packed = _create("memory_create", layout, _engine(), ffi.cast("void *", _ALLOCATE))
    reorder = _create("reorder_primitive_desc_create", _layout(array), _engine(), layout, _engine(), ffi.NULL)
    _loop(reorder, {_SOURCE: _memory(array), _DESTINATION: packed})(1)
    return packed


def _loop(description: Any, memories: Mapping[int, Any]) -> Loop:
    """Calls from machine code, as a C program's are. On a CPU they return with the work done."""
    table = ffi.new("argument[]", list(memories.items()))
    _borrowed.append(table)
    stream = _create("stream_create", _engine(), _IN_ORDER_STREAM)
    arguments = (_create("primitive_create", description), stream, len(memories), table)
    _call("primitive_execute", *arguments)  # the loop does not look at the status
    function, *words = (
        int(ffi.cast("uintptr_t", x)) for x in (_library().dnnl_primitive_execute, *arguments)
    )
    return native_loop(function, words)


def _layout(array: Array) -> Any:
    strides = [stride // array.itemsize for stride in array.strides]
    return _create(
        "memory_desc_create_with_strides", array.ndim, array.shape, _TYPES[array.dtype.name], strides
    )


def _any_layout(array: Array) -> Any:
    return _create(
        "memory_desc_create_with_tag", array.ndim, array.shape, _TYPES[array.dtype.name], _ANY_FORMAT
    )


def _address(array: Array) -> Any:
    _borrowed.append(array)
    return ffi.cast("void *", array.ctypes.data)


def _memory(array: Array) -> Any:
    return _create("memory_create", _layout(array), _engine(), _address(array))


@cache
def _engine() -> Any:
    return _create("engine_create", _CPU_ENGINE, 0)


def _create(function: str, *arguments: object) -> Any:
    result = ffi.new("handle *")
    _call(function, result, *arguments)
    return result[0]


def _call(function: str, *arguments: object) -> None:
    status = getattr(_library(), f"dnnl_{function}")(*arguments)
    if status != 0:
        kind = NotImplementedError if status == _UNIMPLEMENTED else OSError
        raise kind(f"dnnl_{function} returned status {status}")


@cache
def _library() -> Any:
    try:
        return ffi.dlopen(NAME)
    except OSError as error:
        advice = "install conda-forge's onednn, and give its lib folder with --onednn or LD_LIBRARY_PATH"
        raise OSError(f"oneDNN is needed: {advice} ({error})") from None
