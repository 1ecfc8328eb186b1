import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jitdnn as jd
from jitdnn.cli.drivers.conv import ConvCase
from jitdnn.cli.drivers.conv_descriptor import Axis, Descriptor

PROBLEMS = "ic19oc17ih7kh3ph1 g6ic6oc12iw9kw4sw2pw5 mb1ic3oc5id4od2kd2dd1 mb0ic2oc2iw4kw1"


@pytest.mark.parametrize(
    ("text", "axes"),
    [
        ("ic1oc1iw9kw3", [Axis(9, 7, 3, 1, 1, 0)]),
        ("ic1oc1ih9kh3ph1dh1", [Axis(9, 7, 3, 1, 2, 1)] * 2),
        ("ic1oc1id9kd3sd2", [Axis(9, 4, 3, 2, 1, 0)] * 3),
        ("kw1_iw4_kh3_ih5_oc1_ic1_", [Axis(5, 3, 3, 1, 1, 0), Axis(4, 4, 1, 1, 1, 0)]),
        ("ic1oc1iw5iw9kw3ow0", [Axis(9, 7, 3, 1, 1, 0)]),
        ("ic1oc1iw9kw3ow9", [Axis(9, 9, 3, 1, 1, 1)]),
        ("ic1oc1iw9kw3sh1ph0dh0", [Axis(9, 7, 3, 1, 1, 0)]),
        ("ic1oc1iw33ow16kw2sw2", [Axis(33, 16, 2, 2, 1, 0)]),  # -1 / 2 is 0
        ("ic1oc1iw2kw3sw2", [Axis(2, 1, 3, 2, 1, 0)]),  # and here too
        ("ic1oc1iw10ow2kw2", [Axis(10, 2, 2, 1, 1, -3)]),
    ],
)
def test_what_a_descriptor_leaves_out_is_filled_in_as_benchdnn_does(text, axes):
    assert Descriptor.read(text) == Descriptor(1, 2, 1, 1, tuple(axes))


@given(*(st.integers(1, most) for most in (9, 9, 4, 3, 3)), st.integers(-3, 12))
def test_any_axis_becomes_a_crop_and_padding(inputs, outputs, taps, stride, dilation, before):
    axis = Axis(inputs, outputs, taps, stride, dilation, before)
    x, w = np.arange(1.0, inputs + 1), 10.0 ** np.arange(taps)
    read = np.arange(outputs)[:, None] * stride + np.arange(taps) * dilation - before
    inside = (read >= 0) & (read < inputs)
    crop, padding = axis.window()
    options = {"stride": stride, "dilation": dilation, "padding": [padding], "isa": "reference"}
    result = jd.conv(x[None, None, crop], w[None, None], **options)
    assert result.tolist() == [[((read + 1) * inside @ w).tolist()]]
    assert axis.products() == inside.sum()


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        ("2x3:3x4", "cannot read '2x3:3x4'"),
        ("ic3oc8ih8kh3ph-1", "cannot read 'ph-1'"),
        ("ic3oc8__ih8kh3", "cannot read '_ih8kh3'"),
        ("ic3ih8kh3", "ic and oc must be given"),
        ("g0ic3oc3ih8kh3", "above 0"),
        ("g2ic3oc8ih8kh3", "multiples of g2"),
        ("ic3oc8", "no spatial axis"),
        ("ic3oc8ih8", "ih and kh must be given"),
        ("ic3oc8ih8kh3sh0", "sh must be above 0"),
        ("ic3oc8ih8kh3pw1", "iw and kw must be given"),
        ("ic3oc8id8kd3ih8kh3", "both a height and a width"),
        ("ic3oc8ih2kh5", "kh covers 5 pixels, but there are 2"),
        ("ic3oc8ih8kh3sh" + "9" * 5000, "sh is too large"),
        ("mb9999ic9999oc9999id9999kd1", "too large"),
        ("ic1oc1ih1kh1ph2000000000", "too large"),
        ("--alg=wino ic3oc8ih8kh5", "3x3"),
        ("--algorithm=fft ic3oc8ih8kh3", "'fft'"),
        ("--mb=-1", "not a positive integer"),
        ("--dir=BWD_DW", "--dir"),
        ("--dir=BWD_W --post-ops=relu ic3oc8ih8kh3", "takes no --post-ops"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_is_named_before_any_operand_is_made(refusal, monkeypatch, tmp_path, problem, reason):
    monkeypatch.setattr(ConvCase, "trial", None)
    path = tmp_path / "layers"
    path.write_text(f"ic1oc1iw1kw1\r\n\r\n{problem}\r\n", newline="")
    message = refusal("check conv --batch", path)
    assert f"{path}:3: " in message
    assert reason in message


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--channels-last --prepared --bias --post-ops add,relu",
        "--types f64 --scale per-column --mb 3",
        "--types bf16 --channels-last --algorithm direct",
        "--types u8:s8:u8 --zero-point 9 --scale 0.001",
    ],
)
def test_right_results_pass(jitdnn, flags):
    outcome = jitdnn(f"check conv {flags} {PROBLEMS}")
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.endswith("4 of 4 passed\n")


@pytest.mark.parametrize("primitive", ["conv", "deconv"])
@pytest.mark.parametrize("flags", ["--prepared", "--channels-last --types bf16"])
def test_every_direction(jitdnn, tmp_path, primitive, flags):
    path = tmp_path / "layers"
    path.write_text(
        f"--{primitive} --dir=FWD_B,BWD_D,bwd_wb ic19oc17ih7kh3ph1 g6ic6oc12iw9kw4sw3pw2 ic2oc3iw10ow4kw2"
    )
    assert jitdnn(f"check {primitive} {flags} --batch", path).out.endswith("9 of 9 passed\n")


def test_a_deconvolution_is_read_as_benchdnn_does(jitdnn):
    assert "2 of 16x16 to 32x32, 64 to 8 channels" in jitdnn("explain deconv ic64oc8ih16kh4sh2ph1").out
    assert "2 of 5 to 10, 3 to 4 channels" in jitdnn("explain deconv ic3oc4iw5ow10kw3sw2").out


@pytest.mark.parametrize("direction", ["BWD_D", "BWD_W"])
def test_bench_takes_a_direction(jitdnn, direction):
    outcome = jitdnn(f"bench conv g2mb3ic4oc6ih7kh3sh2ph1 --dir {direction} --json --threads 1")
    assert json.loads(outcome.out)["results"][0]["mismatch"] is None


def test_a_post_op_that_magnifies_winograds_rounding_is_no_mismatch(jitdnn):
    assert jitdnn("check conv mb1ic32oc32ih24kh3 --alg wino --scale 1000 --post-ops tanh").status == 0


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_one_lost_weight_is_a_mismatch(jitdnn, monkeypatch, algorithm):
    prepare = jd.Conv

    def spoiled(w, **options):
        w = w.copy()
        w[-1, -1, -1, -1] = 0
        return prepare(w, **options)

    monkeypatch.setattr(jd, "Conv", spoiled)
    outcome = jitdnn(f"check conv mb1ic64oc16ih8kh3ph1 --prepared --alg {algorithm}")
    assert (outcome.status, outcome.out[:6]) == (1, "FAILED")


def test_a_list_in_benchdnns_style(jitdnn, tmp_path):
    path = tmp_path / "layers"
    path.write_text('# a stem\nMB9_IC3OC8_IH8KH3_N"Stem*2"\n--mb=1 --alg=WINO --dt=bf16\nic4oc4ih6kh3nbody\n')
    assert [line.split("  (")[0] for line in jitdnn("check conv --batch", path).out.splitlines()] == [
        "ok      mb9_ic3oc8_ih8kh3 Stem*2 f32",
        "ok      ic4oc4ih6kh3 body bf16 winograd mb=1",
        "2 of 2 passed",
    ]


def test_explain_and_dump_describe_the_problem(jitdnn):
    problem = "conv g2ic64oc32ih20iw30kh3kw3ph1pw0 --mb 5 --isa avx2 --alg wino --post-ops add,clip:0:6"
    assert "5 of 20x30 to 20x28, 2 groups of 32 to 16 channels" in jitdnn(f"explain {problem}").out
    assert "vfmadd231ps ymm" in " ".join(jitdnn(f"dump {problem}").out.split())


def test_bench_counts_only_the_products_inside_the_image(jitdnn):
    (result,) = json.loads(jitdnn("bench conv g2mb3ic4oc6ih4kh3ph1 --json --threads 1").out)["results"]
    assert result["mismatch"] is None
    assert result["gflops"] * result["seconds"] * 1e9 == pytest.approx(2 * 3 * 6 * 2 * 10**2)
