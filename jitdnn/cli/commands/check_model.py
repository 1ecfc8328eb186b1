"""Compare each node of a model with the reference, and name the first that differs; exit status 1 then."""

import argparse

from jitdnn.cli.display import progress
from jitdnn.cli.model import ModelCase, title


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problem", metavar="MODEL.onnx")


def run(arguments: argparse.Namespace) -> int:
    case = ModelCase(arguments.problem, arguments)
    model, reference = case.load(), case.load(isa="reference")
    from jitdnn.frontends.onnx.checking import checked

    feed, is_narrowed = case.feed(model), case.options.get("fpmath", "strict") != "strict"
    with progress(model._flow.nodes, "nodes") as nodes:
        verdict = checked(model._flow, reference._flow, model._arguments((), feed), is_narrowed, nodes)
    if verdict.fault:
        print(f"FAILED  {title(case.path, feed)}: after {verdict.nodes} that agree, {verdict.fault}")
        return 1
    print(f"ok      {title(case.path, feed)}: all {verdict.nodes} nodes agree with the reference")
    print(f"Fusing them changes the results by {verdict.difference:.2g} of their norm.")
    return 0
