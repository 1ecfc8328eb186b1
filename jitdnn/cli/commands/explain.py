"""Say which kernel a problem gets, why, and what would be faster."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problem", metavar="PROBLEM", help="a descriptor, or MODEL.onnx")


def run(arguments: argparse.Namespace) -> int:
    print(arguments.driver(arguments.problem, arguments).plan().explain().rstrip("\n"))
    return 0
