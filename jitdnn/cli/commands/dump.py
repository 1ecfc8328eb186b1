"""Write a kernel's code, for any CPU level."""

import argparse
import sys
from pathlib import Path

_HEX_BYTES_PER_LINE = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problem", metavar="PROBLEM", help="a descriptor, or MODEL.onnx")
    parser.add_argument("--format", choices=["asm", "hex", "bin"], default="asm", help="asm is for GNU as")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="the default is standard output")


def run(arguments: argparse.Namespace) -> int:
    plan = arguments.driver(arguments.problem, arguments).plan()
    if not plan.code:
        raise ValueError(f"there is no code to dump: this problem is left to {plan.impl!r}; try --isa avx2")
    if arguments.format == "asm":
        content = (plan.asm().rstrip("\n") + "\n").encode()
    elif arguments.format == "hex":
        starts = range(0, len(plan.code), _HEX_BYTES_PER_LINE)
        content = "".join(plan.code[at : at + _HEX_BYTES_PER_LINE].hex(" ") + "\n" for at in starts).encode()
    else:
        content = plan.code

    if arguments.output:
        arguments.output.write_bytes(content)
    elif arguments.format == "bin" and sys.stdout.isatty():
        raise ValueError("--format bin would garble the terminal: add -o FILE, or use a pipe")
    else:
        sys.stdout.buffer.write(content)
    return 0
