import pytest


@pytest.mark.parametrize(
    "words",
    [
        "reorder 2x17x3x5",
        "reorder 2x17x3x5 --from nChw8c --tag nhwc --dtype bf16",
        "reorder 40 --types u8",
        "zero_pad 20x18x3x3 --tag OIhw4i16o4i --types s8",
        "pad 5x7 --pad-width 0:2,3 --types f16",
    ],
)
def test_every_command(jitdnn, words):
    assert jitdnn(f"check {words}").out.endswith("1 of 1 passed\n")
    assert "ret" in jitdnn(f"dump {words} --isa avx2").out
    assert jitdnn(f"explain {words} --isa avx512").out.startswith(f"{words.split()[0]}_avx512")


def test_a_batch_file_keeps_the_case_of_a_tag(jitdnn, tmp_path):
    (tmp_path / "list").write_text("--TAG=nChw8c 1X3X2X2\n")
    assert "nChw8c" in jitdnn("check zero_pad --batch", tmp_path / "list").out


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("reorder 2x3 --tag nchw", "4 dimensions"),
        ("reorder 2x3 --from aB", "no block"),
        ("zero_pad 2x", "not a shape"),
        ("pad 2x3 --pad-width 1,2,3", "3 entries"),
        ("pad 2x3 --pad-width=-1", "list of widths"),
        ("reorder 999999999x999999999", "address space"),
    ],
)
def test_bad_problems(refusal, words, phrase):
    assert phrase in refusal(f"dump {words}")


def test_a_problem_keeps_the_flags_that_stood_before_it(jitdnn, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pad").write_text("--from=nhwc 1x17x5x5 --from=ab 8x8\n")  # a file named like a primitive
    assert jitdnn("check --batch pad reorder").out.endswith("2 of 2 passed\n")
