"""Choose the command and the primitive, and turn bad input into one line and exit status 2."""

import argparse
import errno
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

import jitdnn as jd
from jitdnn.cli import drivers  # noqa: F401 (it fills DRIVERS)
from jitdnn.cli.case import DRIVERS
from jitdnn.cli.commands import bench, bench_model, cache, check, check_model, dump, explain, probe
from jitdnn.cli.flags import Parser, positive_integer
from jitdnn.cli.model import ModelCase

_COMMANDS = {"probe": probe, "dump": dump, "explain": explain, "bench": bench, "check": check, "cache": cache}
_FOR_MODELS = {"bench": bench_model, "check": check_model}
_TAKE_A_PATH = ("-o", "--output", "--batch", "--inputs")  # which may be spelled like a primitive
_REFUSALS = (
    jd.UnsupportedIsaError,
    NotImplementedError,
    ModuleNotFoundError,
    IndexError,
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a problem's name may hold what the locale cannot print
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (ValueError, TypeError, OSError, MemoryError, *_REFUSALS) as error:
        if _is_closed_pipe(error):  # as in `jitdnn dump ... | head`; Python would flush again on exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + 13  # SIGPIPE, which Windows does not name
        print("jitdnn:", *(str(error) or "out of memory").split(), file=sys.stderr)
        return 2


def _is_closed_pipe(error: Exception) -> bool:
    """Windows reports one as an invalid argument."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (is_invalid and os.name == "nt")


def _run(argv: Sequence[str]) -> int:
    if not argv or argv[0].lower().endswith(".onnx"):
        raise ValueError(f"name a command: {', '.join(_COMMANDS)}; or see --help")
    name = _command_parser().parse_args(argv[:1]).command
    command, words = _COMMANDS[name], list(argv[1:])
    if command in (probe, cache):
        parser = Parser(prog=f"jitdnn {name}", description=command.__doc__)
    else:
        driver: Any
        if _names_a_model(words):
            command, subject, driver = _FOR_MODELS.get(name, command), "", ModelCase
        else:
            subject, driver = f" {(primitive := _take_primitive(words))}", DRIVERS[primitive]
        parser = Parser(prog=f"jitdnn {name}{subject}", description=command.__doc__, epilog=driver.grammar)
        parser.set_defaults(driver=driver)
        parser.add_argument("--threads", type=positive_integer, metavar="N", help="use at most N threads")
        driver.add_flags(parser)
    command.add_arguments(parser)
    status: int = command.run(parser.parse_intermixed_args(words))
    return status


def _command_parser() -> Parser:
    summaries = "\n".join(f"  {name:9}{command.__doc__}" for name, command in _COMMANDS.items())
    parser = Parser(
        prog="jitdnn",
        usage="jitdnn COMMAND [PRIMITIVE] [PROBLEM ...] [options]\n"
        "       jitdnn COMMAND MODEL.onnx [options]",
        description=f"commands:\n{summaries}\n\nprimitives: {', '.join(DRIVERS)}",
        epilog="Start with `jitdnn bench`. For the options, add --help after a primitive or a model.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"jitdnn {jd.__version__}")
    parser.add_argument("command", choices=[*_COMMANDS], help=argparse.SUPPRESS)
    return parser


def _names_a_model(words: Sequence[str]) -> bool:
    pairs = zip(["", *words], words, strict=False)
    return any(
        word.lower().endswith(".onnx") and word[0] != "-" and before not in _TAKE_A_PATH
        for before, word in pairs
    )


def _take_primitive(words: list[str]) -> str:
    """Remove the primitive's name from the arguments: it decides which flags the others may be."""
    for index, word in enumerate(words):
        if word in DRIVERS and not (index and words[index - 1] in _TAKE_A_PATH):
            return words.pop(index)
    if words and words[0].replace("_", "").isalpha():
        raise ValueError(f"unknown primitive {words[0]!r}: choose from {', '.join(DRIVERS)}")
    return "matmul"
