"""Random sizes, and arrays of random strides that touch an inaccessible page."""

import math
import random
from functools import wraps

import numpy as np

import jitdnn as jd
from tests.memory import ENDS, guarded_bytes

_RESIZED_SHARE = 0.7

HALVES = [np.float16, jd.bfloat16]
FLOATS = [np.float32, np.float32, np.float64, *HALVES]
BYTES = [np.uint8, np.int8]
TYPES = [*FLOATS, *BYTES, np.int32]

WIDE = [np.int16, np.int32, np.int64, np.complex64, np.complex128]


class Draw(random.Random):
    """Its own choices make a configuration, and can be replayed. `luck` and `numbers` never repeat."""

    def __new__(cls, seed, is_emulated=False):
        return super().__new__(cls, seed)  # Python 3.10's takes no more

    def __init__(self, seed, is_emulated=False):
        """Bochs needs small problems, and misreads AMX's negative bytes."""
        super().__init__(seed)
        self.numbers, self.is_emulated = np.random.default_rng(seed), is_emulated
        self.luck, self.bytes_placed = random.Random(~seed), 0
        self.resizing = 0  # which sizes `nearby` gives
        self.fillers = {}  # by an array's id: itself, a view that is writeable, and what draws its values

    def _randbelow(self, count):
        """One number for each choice, whatever its range, so that other sizes keep a replay in step."""
        return int(self.random() * count)

    def nearby(self, size):
        """For a size that kernels take at run time: mostly another of its class, and at times any smaller."""
        if not self.resizing or size < 2:
            return size
        top, mixed = 1 << (size - 1).bit_length(), self.resizing * (size + 1) % 1_000_003
        return top - mixed // 16 % (top // 2 if mixed % 16 else top)

    def chance(self, probability):
        return self.random() < probability

    def size(self, most, least=1):
        """Evenly spread in its logarithm, and often at or beside a power of two."""
        size = round(math.exp(self.uniform(math.log(least), math.log(max(most, least)))))
        if self.chance(0.4):
            size = (1 << size.bit_length() - 1) + self.choice([-1, 0, 0, 0, 1])
        return max(least, min(size, most))

    def work(self, most):
        return most // 100 if self.is_emulated or self.chance(0.5) else most

    def shape(self, rank, elements):
        """With at most so many elements, and now and then none."""
        lengths = []
        for _ in range(rank):
            lengths.append(self.size(elements // math.prod(lengths)))
        self.shuffle(lengths)
        return tuple(0 if self.chance(0.004) else length for length in lengths)

    def free_shape(self, rank, elements):
        return tuple(map(self.nearby, self.shape(rank, elements)))

    def broadcastable(self, shape):
        lengths = [1 if self.chance(0.3) else length for length in shape]
        return tuple(lengths[self.randint(0, len(shape)) if self.chance(0.4) else 0 :])

    def empty(self, shape, dtype, is_dense=False, may_repeat=False):
        """The array, and all the bytes that it spans."""
        itemsize, order, strides = np.dtype(dtype).itemsize, list(range(len(shape))), [0] * len(shape)
        is_odd = not is_dense and self.chance(0.3)
        if not is_dense and self.chance(0.3):
            self.shuffle(order)
        step = itemsize + (is_odd and self.chance(0.1))
        for axis in reversed(order):
            if is_odd and may_repeat and self.chance(0.1):
                continue
            if is_odd and self.chance(0.3):
                step = self.choice([2 * step, step + itemsize, step + -step % 64])
            strides[axis] = -step if is_odd and self.chance(0.2) else step
            step *= shape[axis]
        spans = [max(length - 1, 0) * stride for length, stride in zip(shape, strides, strict=True)]
        memory = guarded_bytes(sum(map(abs, spans)) + itemsize, self.luck.choice(ENDS))
        self.bytes_placed += memory.size
        return np.ndarray(shape, dtype, memory, -sum(min(span, 0) for span in spans), strides), memory

    def place(self, values, is_dense=False):
        """Along an axis of stride 0, the last values win."""
        return self.filled(lambda: values, is_dense)

    def filled(self, draw_values, is_dense=False):
        values = draw_values()
        array, _ = self.empty(values.shape, values.dtype, is_dense, may_repeat=True)
        array[...], self.fillers[id(array)] = values, (array, array[...], draw_values)
        array.flags.writeable = self.chance(0.8)
        return array

    def refill(self, arrays):
        for _, memory, draw_values in filter(None, [self.fillers.get(id(each)) for each in arrays]):
            memory[...] = draw_values()

    def whole(self, shape, dtype, may_be_nan=False, is_dense=False):
        """Any bytes, or floats so small that their sums are exact in any order."""
        low, high = -4, 4
        if dtype in BYTES:
            low, high = 0 if self.is_emulated else np.iinfo(dtype).min, np.iinfo(dtype).max

        def draw_values():
            values = np.array(self.numbers.integers(low, high, shape, np.int16, endpoint=True), dtype)
            if values.dtype.kind == "c":
                values.imag = self.numbers.integers(low, high, shape, endpoint=True)
            if may_be_nan and self.luck.random() < 0.1 and dtype in FLOATS and values.size:
                values.flat[self.luck.randrange(values.size)] = self.luck.choice([np.nan, np.inf, -np.inf])
            return values

        return self.filled(draw_values, is_dense)

    def normal(self, shape, dtype):
        return self.filled(lambda: np.array(3 * self.numbers.standard_normal(shape), dtype))

    def bits(self, shape, dtype, is_dense=False):
        """Any pattern: subnormals, infinities and NaNs too."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return self.filled(lambda: np.frombuffer(self.numbers.bytes(size), dtype).reshape(shape), is_dense)


def replayed(make):
    """A kind of case, from a function that draws one: the same configuration, with other sizes and data."""

    @wraps(make)
    def cases(draw, *fixed):
        start = draw.getstate()
        while True:
            yield make(draw, *fixed)
            draw.setstate(start)
            draw.fillers.clear()
            if draw.luck.random() < _RESIZED_SHARE:
                draw.resizing = draw.luck.randrange(1, 1 << 20)

    return cases
