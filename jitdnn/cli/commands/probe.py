"""Show the CPU, its levels, caches and threads, and each type's kernel."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict

import jitdnn as jd
from jitdnn.cli.arrays import placeholder
from jitdnn.cli.display import print_table
from jitdnn.cli.flags import dtype_named
from jitdnn.isa.levels import LEVELS

_SHAPE = (1024, 1024)
_PAIRINGS = ("f64", "f32", "f16", "bf16", "f32:f16", "f32:bf16", "u8:s8", "s8", "u8", "s8:u8")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def run(arguments: argparse.Namespace) -> int:
    cpu, kernels = jd.cpu(), dict(_kernels())
    if arguments.json:
        print(json.dumps(asdict(cpu) | {"features": sorted(cpu.features), "kernels": kernels}, indent=2))
        return 0

    caches = (f"{name.upper()} {size >> 10:,} KiB" for name, size in asdict(cpu.caches).items())
    print(f"CPU       {cpu.name}")
    print(f"level     {cpu.isa}")
    print(f"threads   {cpu.threads}")
    print(f"caches    {', '.join(caches)}")
    print(f"features  {' '.join(sorted(cpu.features)) or 'none'}\n")
    states = dict.fromkeys(cpu.isas, "yes") | {cpu.isa: "yes, by default"}
    states |= {name: f"no: {reason}" for name, reason in cpu.unavailable.items()}
    print_table(["level", "runs here"], [(level.name, states[level.name]) for level in LEVELS])
    print()
    print_table(["types", "kernel for a large matmul"], kernels.items())
    return 0


def _kernels() -> Iterator[tuple[str, str]]:
    """The kernel of each pairing of types that matmul accepts."""
    for pairing in _PAIRINGS:
        a, _, b = pairing.partition(":")
        try:
            plan = jd.plan(jd.matmul, *(placeholder(_SHAPE, dtype_named(name)) for name in (a, b or a)))
        except TypeError:
            continue
        yield pairing, plan.impl
