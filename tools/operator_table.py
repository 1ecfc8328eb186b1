"""Rewrites the table of operators in docs/onnx.md from the code's own: `python -m tools.operator_table`."""

import re
from collections import defaultdict
from pathlib import Path

from jitdnn.frontends.onnx import operators  # noqa: F401  which fills the table
from jitdnn.frontends.onnx.table import ENTRIES

PAGE = Path(__file__).parent.parent / "docs/onnx.md"
_HEAD = "| file | domain | operators |\n|---|---|---|\n"


def updated(page: str) -> str:
    families = defaultdict(list)
    for (domain, name), entries in sorted(ENTRIES.items()):
        families[domain, entries[0].function.__module__.rpartition(".")[2]].append(name)
    rows = [
        f"| `{file}` | {domain or 'standard'} | {', '.join(names)} |\n"
        for (domain, file), names in sorted(families.items())
    ]
    before, after = re.split(re.escape(_HEAD) + r"(?:\|.*\n)*", page)
    return "".join([before, _HEAD, *rows, after])


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
