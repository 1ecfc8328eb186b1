"""Random programs, on every level, with each pass on and off."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.suites.programs import PROGRAMS
from jitdnn.graph.pipeline import OPTIONAL
from tests.jit.checking import check
from tests.jit.programs import run_program
from tests.levels import NATIVE, on_levels

randoms = st.randoms(use_true_random=True)


@on_levels("reference", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16", "avx512_fp16", "amx")
def test_a_random_program_means_what_numpy_means(isa, emulated):
    @settings(max_examples=15 if emulated else 70)
    @given(randoms, st.integers(1, 3))
    def holds(chance, threads):
        run_program(chance, may_be_long=not emulated, skipped=(), isa=isa, threads=threads)

    holds()


@pytest.mark.parametrize("name", OPTIONAL)
@settings(max_examples=50)
@given(chance=randoms)
def test_no_pass_is_needed_for_the_right_result(name, chance):
    run_program(chance, may_be_long=False, skipped=[name])


@pytest.mark.parametrize("level", sorted({"avx2", "avx512"} & {*NATIVE}))
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda each: each.function.__name__)
def test_the_benchmarks_programs(program, level):
    check(lambda *arrays: program.function(np, *arrays), *program.arrays(), isa=level)
