import pytest

from tests.tools import run_python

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
