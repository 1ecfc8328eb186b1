"""Gather the cases to run from the command line and from benchdnn's batch files.

A batch file is words parted by white space. A word that starts with `#` comments out the rest of its
line, and one that ends in a backslash continues with the next. `--batch=FILE` includes a file. Any other
`--flag` holds for the problems after it, until `--reset`; with `--flag=a,b`, each runs once for each value.
"""

import argparse
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from jitdnn.cli.case import DRIVERS, QUOTES, Case
from jitdnn.cli.memory import require_memory

_MOST_LEVELS = 50
_MOST_WORDS = 100_000  # of a file, with those of an included one as often as it is included
_MOST_PROBLEMS = 100_000
_MOST_CHARACTERS = 4_000_000

_WORD = re.compile(r'(?:"[^"]*"|\S)+')  # a quoted name may hold spaces
_QUOTED = re.compile(r'^"(.+)"$')
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_ONE_VALUE_WITH_COMMAS = ("--post-ops", "--post_ops", "--pad-width", "--pad_width")
_PRIMITIVES = {  # that can run a list which starts with benchdnn's flag, where the names differ
    "--matmul": ["matmul", "sparse"],
    "--lnorm": ["layer_norm"],
    "--pool": ["max_pool", "avg_pool"],
    "--zeropad": ["zero_pad"],
}


class _Word(NamedTuple):
    text: str
    place: str = ""  # "file:line: ", to put before an error


_Problem = tuple[_Word, dict[str, list[Any]]]  # with the values of each setting that the list has changed


def add_problem_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help="the default is a built-in set")
    parser.add_argument(
        "--batch", action="append", default=[], type=Path, metavar="FILE", help="a file of problems"
    )


def runnable_cases(arguments: argparse.Namespace) -> list[Case]:
    """Every case asked for. All are vetted here, so that a long run cannot end on a typing error."""
    driver = arguments.driver
    texts = arguments.problems if arguments.problems or arguments.batch else driver.default_batch.split()
    problems = list(_problems(map(_Word, texts), driver))
    for path in arguments.batch:
        if not (listed := list(_problems(_file_words(path, "", [], {}), driver))):
            raise ValueError(f"{path} lists no problems")
        problems += listed
    return [
        _vetted(word, vars(arguments) | dict(zip(choices, values, strict=True)))
        for word, choices in problems
        for values in product(*choices.values())
    ]


def _vetted(word: _Word, settings: dict[str, Any]) -> Case:
    with _blaming(word.place):
        case: Case = settings["driver"](word.text, argparse.Namespace(**settings))
        with _blaming(f"{case.descriptor}: "):
            require_memory(case.trial_bytes())
            case.plan()
    return case


def _problems(words: Iterable[_Word], driver: type[Case]) -> Iterator[_Problem]:
    choices: dict[str, list[Any]] = {}
    count = 0
    for word in words:
        if word.text.lower() == "--reset":
            choices = {}
        elif word.text.startswith("--"):
            with _blaming(word.place):
                choices = choices | _read_flag(word.text, driver)
        else:
            count += math.prod(map(len, choices.values()))
            if count > _MOST_PROBLEMS:
                raise ValueError(f"{word.place}the list is past the limit of {_MOST_PROBLEMS:,} problems")
            yield word, choices


@cache
def _read_flag(text: str, driver: type[Case]) -> dict[str, list[Any]]:
    name, equals, value = text.partition("=")
    name = name.lower()
    flag = next((flag for flag in driver.flags if name in flag.names), None)
    if flag is None:
        primitives = _PRIMITIVES.get(name, [name[2:]])
        if equals or primitives[0] not in DRIVERS:
            known = ", ".join(flag.names[0] for flag in driver.flags)
            raise ValueError(f"cannot use {text.lower()[:80]}: choose from --batch=FILE, --reset, {known}")
        if driver not in map(DRIVERS.get, primitives):
            raise ValueError(f"{name} starts a list for another primitive: name {' or '.join(primitives)}")
        return {}
    if bool(flag.metavar) != bool(equals):
        raise ValueError(f"in a file, this flag is written {name}{'=VALUE' if flag.metavar else ''}")
    if not equals:
        return {flag.key: [flag.switched_on]}
    items = [value] if name in _ONE_VALUE_WITH_COMMAS else value.split(",")
    with _blaming(f"argument {name}: "):
        unquoted = (item.strip(QUOTES + " ") for item in items)
        return {flag.key: [flag.read(item) if item else flag.default for item in unquoted]}


def _file_words(path: Path, place: str, parents: list[str], known: dict[str, list[_Word]]) -> list[_Word]:
    """With includes expanded. Each file is read once, so a list that doubles at each level ends quickly."""
    with _blaming(place):
        identity = os.path.join(os.path.realpath(path.parent), path.name)
        if identity in known:
            return known[identity]
        if identity in parents:
            raise ValueError(f"{path} includes itself")
        if len(parents) == _MOST_LEVELS:
            raise ValueError(f"includes are nested past the limit of {_MOST_LEVELS} files")
        text = _read(path)
    words: list[_Word] = []
    for word in _words(text, path):
        flag, _, value = word.text.partition("=")
        if flag.lower() == "--batch" and value:
            words += _file_words(path.parent / value.strip(QUOTES), word.place, [*parents, identity], known)
        else:
            words.append(word)
        if len(words) > _MOST_WORDS:
            raise ValueError(f"{word.place}with includes, it is past the limit of {_MOST_WORDS:,} words")
    return known.setdefault(identity, words)


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(_MOST_CHARACTERS + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if fault := _NOT_UTF8.search(text):
        line = text.count("\n", 0, fault.start()) + 1
        raise ValueError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8")
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"{path} is past the limit of {_MOST_CHARACTERS:,} characters")
    return text


def _words(text: str, path: Path) -> list[_Word]:
    words: list[tuple[list[str], str]] = []  # the pieces of each, and its place
    previous = ""
    for number, line in enumerate(text.split("\n"), 1):
        for piece in takewhile(lambda piece: piece[0] != "#", _WORD.findall(line)):
            continues = previous.endswith("\\")
            if previous == "\\":  # benchdnn joins what stands on both sides, and a shell does not
                continues = bool(words) and (words[-1][0][-1].endswith((",", ":", "=")) or piece[0] in ",:")
            if piece != "\\":
                if not continues:
                    words.append(([], f"{path}:{number}: "))
                words[-1][0].append(piece.removesuffix("\\"))
            previous = piece
    if previous.endswith("\\") and previous != "\\":
        raise ValueError(f"{words[-1][1]}the file ends after a backslash")
    return [_Word(_QUOTED.sub(r"\1", "".join(pieces)), place) for pieces, place in words]


@contextmanager
def _blaming(prefix: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, argparse.ArgumentTypeError) as error:
        raise ValueError(f"{prefix}{error}") from error
