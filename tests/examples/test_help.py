import importlib

import pytest


@pytest.mark.parametrize("name", ["minilm", "propagation", "resnet50", "speak", "train"])
def test_help_says_what_it_does_and_runs_nothing(name, command, capsys):
    if name == "minilm":
        pytest.importorskip("tokenizers", minversion="1")  # which needs Python 3.11
    example = importlib.import_module(f"examples.{name}")
    with pytest.raises(SystemExit, match="0"):
        command(example, "--help")
    assert " ".join(example.__doc__.split()[:4]) in capsys.readouterr().out
