"""The options that the benchmarks' commands share."""

import argparse
import os
from pathlib import Path

import jitdnn as jd
from bench import onednn
from jitdnn.cli.flags import positive_integer


def parser_for(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs", metavar="FOLDER")
    return parser


def add_race_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=_thread_counts, default="1,2", metavar="N,N", help="default: 1,2")
    where = f"where {onednn.NAME} is, if not on the loader's path"
    parser.add_argument("--onednn", type=_add_to_loaders_path, metavar="FOLDER", help=where)


def _thread_counts(text: str) -> list[int]:
    counts = [positive_integer(count) for count in text.split(",")]
    if max(counts) > jd.get_num_threads():
        raise argparse.ArgumentTypeError(f"only {jd.get_num_threads()} threads are available here")
    return counts


def _add_to_loaders_path(folder: str) -> None:
    """For the processes that do the timing. Opened by path, it would find numpy's older libstdc++ loaded."""
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")]))
