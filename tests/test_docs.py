"""The README and docs/ hold only code that runs, and links and file names that lead somewhere."""

import inspect
import re
import shlex
import shutil

import pytest

import jitdnn as jd
from jitdnn.cli import main
from jitdnn.isa.levels import LEVELS
from jitdnn.ops.machine import machine
from tests.tools import CHECKOUT

every_page = pytest.mark.parametrize(
    "page", [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))], ids=lambda page: page.name
)


def blocks(page, language):
    """Each is padded to its place in the page, so that a traceback gives the right line."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, match.start(1)) + match[1] for match in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@every_page
def test_the_code_runs(page, make_runnable, monkeypatch, tmp_path):
    """A page's Python blocks share their names. Its commands can read the files that those write."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(CHECKOUT / "tests/stored/model.onnx", tmp_path)  # a softmax of "input", of any shape
    monkeypatch.setattr(machine(), "threads", machine().threads)  # to put it back afterwards
    for level in LEVELS:
        make_runnable(level.name)
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)
    script = "".join(blocks(page, "sh")).replace("\\\n", " ")
    for command in re.findall(r"^jitdnn ((?:probe|explain|dump|check)[^|>\n]*)", script, re.MULTILINE):
        assert main(shlex.split(command, comments=True)) == 0, command


@every_page
def test_no_block_escapes_that(page):
    """As one would that is indented, or marked in another way."""
    fences = re.findall(r"^\s*?( *(?:```|~~~).*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    assert {*fences[::2]} <= {"```python", "```sh", "```text"} and {*fences[1::2]} <= {"```"}


@every_page
def test_links_and_source_files_exist(page):
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    for link, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", text):
        assert anchor in anchors(page.parent / link if link else page), link
    sources = re.findall(r"`((?:\w+/)+\w+\.py)`", text)
    roots = CHECKOUT, CHECKOUT / "jitdnn"
    assert [name for name in sources if not any((root / name).exists() for root in roots)] == []


def test_the_api_page_has_every_name_keyword_and_variable():
    text = (CHECKOUT / "docs/api.md").read_text(encoding="utf-8")
    names = re.findall(r"`(\w+)(?:\((.*?)\))?`", text[: text.index("\n## ")])
    listed = dict(sorted(names))  # a signature wins over a bare mention
    assert set(jd.__all__) - listed.keys() == set()
    inherited = {*inspect.signature(jd.matmul).parameters, *inspect.signature(jd.conv).parameters}
    for name in filter(listed.get, jd.__all__):
        given = set(re.findall(r"\w+", listed[name].replace("...", "out dtype isa threads")))
        real = set(inspect.signature(getattr(jd, name)).parameters)
        assert given - {"options"} <= real <= given | (inherited if "options" in given else set()), name
    source = "".join(path.read_text(encoding="utf-8") for path in CHECKOUT.glob("jitdnn/**/*.py"))
    assert set(re.findall(r"JITDNN_\w+", source)) == set(re.findall(r"JITDNN_\w+", text))
