"""Show the CPU, its levels, the cost model's figures, each type's kernel, and the rules for 2-D blocks."""

import argparse
import json
from dataclasses import asdict

import jitdnn as jd
from jitdnn.cli.arrays import Operand
from jitdnn.cli.display import print_table
from jitdnn.cli.flags import dtype_named
from jitdnn.isa.blocks import BlockRule, rules_for
from jitdnn.isa.levels import LEVELS, level_named
from jitdnn.ops.machine import machine

_SHAPE = (1024, 1024)
_PAIRINGS = ("f64", "f32", "f16", "bf16", "f32:f16", "f32:bf16", "u8:s8", "s8", "u8", "s8:u8")
_WITH_OPTIONS = ("f32 fpmath=bf16", "f32 fpmath=f16 accumulation=relaxed", "f16 accumulation=relaxed")
_FIGURES = {
    "multiply_bytes": "bytes multiplied a cycle",
    "load_bytes": "bytes loaded a cycle",
    "store_bytes": "bytes stored a cycle",
    "latency": "an FMA's latency, in cycles",
    "l1_ways": "ways of L1",
    "l2_bytes": "bytes a cycle from L2",
    "l3_bytes": "bytes a cycle from L3",
    "memory_bytes": "bytes a cycle from memory",
    "streams": "streams that memory serves best",
    "bf16_cost": "vdpbf16ps, in FMAs",
    "int32_cost": "vpmulld, in FMAs",
    "sharing_cost": "cost of weights that cores share",
}
_RULE_HEADERS = ("2-D access", "bytes wide", "rows", "best pitch", "best start", "blocks", "narrower edge")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def run(arguments: argparse.Namespace) -> int:
    cpu, core = jd.cpu(), machine().core
    kernels = {choice: _kernel(choice) for choice in _PAIRINGS + _WITH_OPTIONS}
    rules = rules_for(level_named(cpu.isa)) if cpu.isas else ()
    if arguments.json:
        more = {"features": sorted(cpu.features), "kernels": kernels, "blocks": [*map(asdict, rules)]}
        figures = {name: {"value": value, "source": source} for name, value, source in core.figures()}
        print(json.dumps(asdict(cpu) | more | {"core": {"name": core.name, **figures}}, indent=2))
        return 0

    caches = (f"{name.upper()} {size >> 10:,} KiB" for name, size in asdict(cpu.caches).items())
    print(f"CPU       {cpu.name}")
    print(f"core      {core.name}")
    print(f"level     {cpu.isa}")
    print(f"threads   {cpu.threads}")
    print(f"caches    {', '.join(caches)}")
    print(f"features  {' '.join(sorted(cpu.features)) or 'none'}\n")
    states = dict.fromkeys(cpu.isas, "yes") | {cpu.isa: "yes, by default"}
    states |= {name: f"no: {reason}" for name, reason in cpu.unavailable.items()}
    print_table(["level", "runs here"], [(level.name, states[level.name]) for level in LEVELS])
    print()
    print_table(["types", "kernel for a large matmul"], kernels.items())
    if rules:
        print()
        rows = [(_FIGURES[name], f"{value:g}", source) for name, value, source in core.figures()]
        print_table(["the cost model's core", "figure", "source"], rows)
        print()
        print_table(_RULE_HEADERS, map(_rule_cells, rules))
    return 0


def _kernel(choice: str) -> str:
    pairing, *options = choice.split()
    a, _, b = pairing.partition(":")
    operands = (Operand(_SHAPE, dtype_named(name)).placeholder() for name in (a, b or a))
    return jd.plan(jd.matmul, *operands, **dict(option.split("=") for option in options)).impl


def _rule_cells(rule: BlockRule) -> list[str]:
    return [
        rule.access,
        f"{rule.width_step}-{rule.max_width}" + f" by {rule.width_step}" * (rule.width_step > 1),
        f"1-{rule.max_height}",
        *(f"{step}n" if step > 1 else "any" for step in (rule.pitch_step, rule.alignment)),
        str(rule.count),
        "yes" if rule.partial else "no",
    ]
