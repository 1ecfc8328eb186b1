"""Compare generated code with the numpy reference; exit status 1 on a mismatch."""

import argparse

from jitdnn.cli.batch import add_problem_arguments, runnable_cases
from jitdnn.cli.case import Case


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    cases = runnable_cases(arguments)
    passed = sum(_check(case) for case in cases)
    print(f"{passed} of {len(cases)} passed")
    return 0 if passed == len(cases) else 1


def _check(case: Case) -> bool:
    trial = case.trial()
    mismatch = trial.mismatch()
    subject = f"{case.title()}  ({trial.plan.impl})"
    print(f"FAILED  {subject}: {mismatch}" if mismatch else f"ok      {subject}", flush=True)
    return mismatch is None
