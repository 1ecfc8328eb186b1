from dataclasses import dataclass

import pytest

from jitdnn.cli import main


@dataclass
class Outcome:
    status: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()


@pytest.fixture
def jitdnn(capsysbinary):
    """Runs a command line in this process: a string of words, then any that must stay whole."""

    def run(words, *more):
        status = main([*words.split(), *map(str, more)])
        out, err = capsysbinary.readouterr()
        return Outcome(status, out, err.decode())

    return run


@pytest.fixture
def refusal(jitdnn):
    """Runs a command line that must be refused as bad input, and gives the message."""

    def run(words, *more):
        outcome = jitdnn(words, *more)
        assert (outcome.status, outcome.raw) == (2, b"")
        (line,) = outcome.err.splitlines()
        return line

    return run
