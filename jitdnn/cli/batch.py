"""Gather the cases to run from the command line and from benchdnn's batch files.

A batch file is words parted by white space. A word that starts with `#` comments out the rest of its
line, and one that ends in a backslash continues with the next. `--batch=FILE` includes a file. Any other
`--flag` holds for the problems after it, until `--reset`.
"""

from __future__ import annotations

import argparse
import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from jitdnn.cli.case import Case
from jitdnn.cli.flags import Parser
from jitdnn.cli.memory import require_memory

_CASED_FLAGS = ("--tag", "--dtag", "--from", "--stag")  # in a format tag, a capital has a meaning
_WORD = re.compile(r'(?:"[^"]*"|\S)+')  # a quoted name may hold spaces


class _Word(NamedTuple):
    text: str
    place: str = ""  # "file:line: ", to put before an error


def add_problem_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help="the default is a built-in set")
    parser.add_argument(
        "--batch", action="append", default=[], type=Path, metavar="FILE", help="a file of problems"
    )


def runnable_cases(arguments: argparse.Namespace) -> list[Case]:
    """Every case asked for. All are vetted here, so that a long run cannot end on a typing error."""
    if not arguments.problems and not arguments.batch:
        return list(_cases(_words(arguments.driver.default_batch, None), arguments))
    cases = list(_cases(map(_Word, arguments.problems), arguments))
    for path in arguments.batch:
        listed = list(_cases(_file_words(path, included_at="", parents=()), arguments))
        if not listed:
            raise ValueError(f"{path} lists no problems")
        cases += listed
    return cases


def _cases(words: Iterable[_Word], arguments: argparse.Namespace) -> Iterator[Case]:
    parser = Parser(add_help=False, allow_abbrev=False)
    arguments.driver.add_flags(parser)
    flags = copy.copy(arguments)
    for text, place in words:
        with _blaming(place):
            if text.lower() == "--reset":
                flags = copy.copy(arguments)
            elif text.startswith("--"):
                flag, equals, value = text.partition("=")
                value = value if flag.lower() in _CASED_FLAGS else value.lower()
                _set_flag(parser, flag.lower() + equals + value, flags)
            else:
                case: Case = arguments.driver(text, copy.copy(flags))
                with _blaming(f"{case.descriptor}: "):
                    require_memory(case.trial_bytes())
                    case.plan()
                yield case


def _set_flag(parser: Parser, text: str, flags: argparse.Namespace) -> None:
    try:
        parser.parse_args([text], flags)
    except ValueError as error:
        hint = "" if "=" in text else f" (in a file, a value is written {text}=VALUE)"
        raise ValueError(f"{error}{hint}") from None


def _file_words(path: Path, included_at: str, parents: tuple[Path, ...]) -> Iterator[_Word]:
    with _blaming(included_at):
        text = _read(path)
        if path.resolve() in parents:
            raise ValueError(f"{path} includes itself")
    for word in _words(text, path):
        flag, _, value = word.text.partition("=")
        if flag.lower() == "--batch" and value:
            yield from _file_words(path.parent / value.strip('"'), word.place, (*parents, path.resolve()))
        else:
            yield word


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None


def _words(text: str, path: Path | None) -> Iterator[_Word]:
    start: _Word | None = None  # of a word that is being continued
    for number, line in enumerate(text.split("\n"), 1):
        for piece in _WORD.findall(line):
            if piece.startswith("#"):
                break
            start = start or _Word("", f"{path}:{number}: " if path else "")
            start = _Word(start.text + piece.removesuffix("\\"), start.place)
            if not piece.endswith("\\"):
                yield start
                start = None
    if start:
        raise ValueError(f"{start.place}the file ends after a backslash")


@contextmanager
def _blaming(prefix: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{prefix}{error}") from error
