"""Attention as matmul, softmax, matmul, over keys that grow by one at each step, as in decoding.

Prints how many kernels that takes, and what a length that has not been seen costs beyond its arithmetic.
"""

import statistics
import time

import numpy as np

import jitdnn as jd

HEADS, WIDTH, LENGTHS = 8, 64, range(1, 401)
CALLS = 3  # in a step


def step_seconds(query, keys, values, length):
    keys, values = keys[:, :length].swapaxes(1, 2), values[:, :length]
    start = time.perf_counter()
    jd.matmul(jd.softmax(jd.matmul(query, keys)), values)
    return time.perf_counter() - start


def main():
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal((HEADS, rows, WIDTH), np.float32) for rows in (1, *[LENGTHS[-1]] * 2)]
    first = [step_seconds(*arrays, length) for length in LENGTHS]
    kernels = jd.cache_info().misses
    repeated = [min(step_seconds(*arrays, length) for _ in range(4)) for length in LENGTHS]
    extra = statistics.median(new - old for new, old in zip(first, repeated, strict=True)) / CALLS
    print(f"{jd.cpu().name}, {jd.get_num_threads()} threads: {len(LENGTHS)} lengths, {kernels} kernels")
    print(f"a new length costs {extra * 1e6:.0f} us more for each call than a repeated one (median)")


if __name__ == "__main__":
    main()
