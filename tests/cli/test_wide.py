"""The wide and complex types from the command line."""

import pytest


@pytest.mark.parametrize("types", ["s16", "s64", "c64", "s32:f32", "u8:c128", "s16:s16:s32"])
def test_check_takes_them(jitdnn, types):
    assert jitdnn(f"check matmul 9x70:70x19 --bias --post-ops mul --types {types}").status == 0


@pytest.mark.parametrize("types", ["s32:f32", "u8:bf16"])
def test_a_sparse_matrix_may_hold_integers(jitdnn, types):
    assert jitdnn(f"check sparse 9x700:700x19 --density 0.5 --bias --types {types}").status == 0
