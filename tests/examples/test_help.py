import pytest

from examples import minilm, propagation, resnet50, speak, train


@pytest.mark.parametrize("example", [minilm, propagation, resnet50, speak, train])
def test_help_says_what_it_does_and_runs_nothing(example, command, capsys):
    with pytest.raises(SystemExit, match="0"):
        command(example, "--help")
    assert " ".join(example.__doc__.split()[:4]) in capsys.readouterr().out
