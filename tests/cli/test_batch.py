import pytest

from tests.tools import linux_only, run_python

CLEAN = '# two layers\n2x3:3x4_n"Première*2"\n\n--prepared --types=f64\n5x2x3:1x3x4:5x2x4 # shared weights\n'


def titles(outcome):
    """What `check` says that it ran, without the kernels' names."""
    assert outcome.status == 0, outcome.err
    return [line.removeprefix("ok").strip().split("  (")[0] for line in outcome.out.splitlines()[:-1]]


@pytest.fixture
def batch(tmp_path):
    def write(content, name="list.txt"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", " \t\n\n\u00a0 "),
        CLEAN.rstrip(),
        CLEAN.upper().replace("PREMIÈRE", "Première"),
        CLEAN.replace('"', ""),
        CLEAN.replace('_n"', "n\u201c").replace('"', "\u201d"),
        CLEAN.replace("2x3:3x4", "2x3:\\\n    3x4"),
    ],
)
def test_files_as_people_save_them_read_alike(jitdnn, batch, text):
    assert titles(jitdnn("check matmul --batch", batch(text))) == [
        "2x3:3x4 Première*2 f32",
        "5x2x3:1x3x4:5x2x4 f64 const b",
    ]


def test_a_quoted_name_may_hold_spaces_and_a_hash(jitdnn, batch):
    path = batch('1x1:1x1n"layer #1" 2x2:2x2')
    assert titles(jitdnn("check --batch", path)) == ["1x1:1x1 layer #1 f32", "2x2:2x2 f32"]


def test_flags_hold_until_reset_restores_the_command_line(jitdnn, batch):
    path = batch("--dt=f32 --bias 1x1:1x1\n--transpose=a 2x2:2x2\n--reset 3x3:3x3")
    assert titles(jitdnn("check --types f64 4x4:4x4 --batch", path)) == [
        "4x4:4x4 f64",
        "1x1:1x1 f32 bias",
        "2x2:2x2 f32 a.T bias",
        "3x3:3x3 f64",
    ]


def test_one_files_flags_do_not_reach_the_next(jitdnn, batch):
    first, second = batch("--bias 1x1:1x1", "first"), batch("2x2:2x2", "second")
    assert titles(jitdnn("check --batch", first, "--batch", second)) == ["1x1:1x1 f32 bias", "2x2:2x2 f32"]


def test_a_file_is_included_from_beside_its_includer_as_often_as_asked(jitdnn, batch):
    batch("1x1:1x1", "lists/Shapes")
    path = batch("--batch=Shapes --types=f64 --batch=Shapes", "lists/all")
    assert titles(jitdnn("check --batch", path)) == ["1x1:1x1 f32", "1x1:1x1 f64"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("2x3:4x5", "3 columns but b has 4 rows"),
        ("mb1ic3ih8oc8kh3", "not a matmul problem"),
        ("--stag=ba", "--stag=ba"),
        ("--types=f24", "unknown type 'f24'"),
        ("--types f64", "--types=VALUE"),
        ("--post-ops=frobnicate 2x2:2x2", "frobnicate"),
        ("--batch=missing", "cannot read"),
        ("--batch=list.txt", "includes itself"),
        ("1000000x1000000:1000000x1000000", "too large"),
        ("2x2:\\", "backslash"),
        ("2x2:2x2n\x1b[2J", "control character"),
    ],
)
def test_a_bad_line_is_named_before_anything_runs(refusal, batch, line, reason):
    path = batch(f"1x1:1x1\r\n\r\n{line}\r\n")
    message = refusal("check matmul --batch", path)
    assert f"{path}:3: " in message
    assert reason in message


def test_a_bad_line_in_an_included_file_names_that_file(refusal, batch):
    inner = batch("\n2x", "inner")
    assert f"{inner}:2: " in refusal("bench --batch", batch("--batch=inner"))


def test_other_encodings_are_refused(refusal, batch):
    assert ":2: this is not UTF-8" in refusal("check --batch", batch(CLEAN.encode("latin-1")))
    assert ":1: this is not UTF-8" in refusal("check --batch", batch(CLEAN.encode("utf-16")))


def test_a_file_without_problems_does_not_pass(refusal, batch):
    assert "lists no problems" in refusal("check --batch", batch("# nothing yet\n"))


def test_a_name_that_the_locale_cannot_print(tmp_path):
    path = tmp_path / "shapes"
    path.write_text("2x2:2x2_ncafé", encoding="utf-8")
    command = f"from jitdnn.cli import main; exit(main(['check', '--batch', {str(path)!r}]))"
    assert "caf\\xe9" in run_python(command, PYTHONIOENCODING="ascii").stdout


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--dt=f32,f64 1x1:1x1 2x2:2x2", ["1x1:1x1 f32", "1x1:1x1 f64", "2x2:2x2 f32", "2x2:2x2 f64"]),
        ("--dt=f16, \\\n   f64 1x1:1x1", ["1x1:1x1 f16", "1x1:1x1 f64"]),
        ("--dt=f16 \\ # two\n  ,f64 1x1:1x1", ["1x1:1x1 f16", "1x1:1x1 f64"]),
        ("--dt=f16,f64 --types=bf16 1x1:1x1", ["1x1:1x1 bf16"]),
        ("--dt=f16,f64 --dt= 1x1:1x1", ["1x1:1x1 f32"]),
        (
            "--dt=f16,f64 --scale=,2 1x1:1x1",
            ["1x1:1x1 f16", "1x1:1x1 f16 scale=2.0", "1x1:1x1 f64", "1x1:1x1 f64 scale=2.0"],
        ),
        ("--post-ops=add,relu 1x1:1x1", ["1x1:1x1 f32 add relu"]),
        ("--post-ops=add, \\\n relu 1x1:1x1", ["1x1:1x1 f32 add relu"]),
        (
            "--attr-post-ops=, \\\n add+clip:+1e+0:+inf,tanh 1x1:1x1",
            ["1x1:1x1 f32", "1x1:1x1 f32 add clip:1:inf", "1x1:1x1 f32 tanh"],
        ),
        ("\\\n--bias \\\n 1x1: \\\n1x1 \\\n\\\n 2x2:2x2 \\\n", ["1x1:1x1 f32 bias", "2x2:2x2 f32 bias"]),
        ("--matmul 1x1:1x1\n--MATMUL --reset 2x2:2x2", ["1x1:1x1 f32", "2x2:2x2 f32"]),
        ('--post-ops="relu" 1x1:1x1', ["1x1:1x1 f32 relu"]),
        ("--post-ops=\"add, relu\" --dt='f64' 1x1:1x1", ["1x1:1x1 f64 add relu"]),
        (
            '--dt="f16,f64" 1x1:1x1 --dt="bf16",“u8” 2x2:2x2',
            ["1x1:1x1 f16", "1x1:1x1 f64", "2x2:2x2 bf16", "2x2:2x2 u8"],
        ),
        ('"--bias" "1x1:1x1" "2x2:2x2_nlayer 2"', ["1x1:1x1 f32 bias", "2x2:2x2 layer 2 f32 bias"]),
    ],
)
def test_lists_as_benchdnn_has_them(jitdnn, batch, text, expected):
    assert titles(jitdnn("check --batch", batch(text))) == expected


@pytest.mark.parametrize(
    ("primitive", "text"),
    [
        ("conv", "--conv ic1oc1iw1kw1"),
        ("sparse", "--matmul 2x2:2x2"),
        ("layer_norm", "--lnorm 2x2"),
        ("avg_pool", "--pool ic1iw1kw1"),
        ("zero_pad", "--zeropad 2x2"),
        ("pad", "--pad-width=1,2:3 2x2"),
    ],
)
def test_a_list_may_name_its_primitive_but_not_another(jitdnn, refusal, batch, primitive, text):
    assert len(titles(jitdnn(f"check {primitive} --batch", batch(text)))) == 1
    assert "name softmax" in refusal(f"check {primitive} --batch", batch(f"--softmax {text}"))


def nested(batch, levels, times, innermost):
    for level in range(levels):
        batch(f"--batch={level + 1} " * times, str(level))
    return batch(innermost, str(levels)).with_name("0")


def test_includes_may_nest_up_to_the_limit(jitdnn, batch):
    assert titles(jitdnn("check --batch", nested(batch, 49, 1, "1x1:1x1"))) == ["1x1:1x1 f32"]


@pytest.mark.parametrize(
    ("levels", "times", "innermost", "reason"),
    [
        (1200, 1, "1x1:1x1", "limit of 50 files"),
        (40, 2, "1x1:1x1", "limit of 100,000 words"),
        (40, 2, "--bias", "limit of 100,000 words"),
        (40, 2, "# nothing", "lists no problems"),
        (10, 2, f"--mb={'1,' * 200} ic1oc1iw1kw1", "limit of 100,000 problems"),
        (
            0,
            0,
            f"--mb={'1,' * 999} --scale={'1,' * 999} --dt={'f32,' * 999} ic1oc1iw1kw1",
            "100,000 problems",
        ),
        (0, 0, "#" * 5_000_000, "limit of 4,000,000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_list_that_blows_up_is_refused_before_any_case_is_made(
    refusal, batch, monkeypatch, levels, times, innermost, reason
):
    monkeypatch.setattr("jitdnn.cli.drivers.conv.ConvCase.read", None)
    assert reason in refusal("check conv --batch", nested(batch, levels, times, innermost))


@linux_only
def test_a_link_that_leads_to_itself(refusal, batch, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert "cannot read" in refusal("check --batch", batch("--batch=loop/list"))
