import pytest
from huggingface_hub import hf_hub_download


@pytest.fixture(scope="session")
def hub_folder():
    """A function from a model and some of its files to their folder. It skips if the hub is unreachable."""

    def fetch(model, *names):
        try:
            paths = [hf_hub_download(model, name) for name in names]
        except OSError as error:
            pytest.skip(f"{model} cannot be downloaded: {error}")
        return paths[0].removesuffix(names[0])

    return fetch


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs an example's `main`, and gives the lines that it prints."""

    def run(example, *arguments):
        monkeypatch.setattr("sys.argv", ["example", *map(str, arguments)])
        example.main()
        return capsys.readouterr().out.splitlines()

    return run


@pytest.fixture
def refusal(command, capsys):
    """The same for bad input, giving the error's line."""

    def run(example, *arguments):
        with pytest.raises(SystemExit, match="2"):
            command(example, *arguments)
        return capsys.readouterr().err.splitlines()[-1]

    return run
