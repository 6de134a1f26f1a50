import pytest


@pytest.fixture
def small():
    """An experiment that trains in a few hundredths of a second."""
    return {
        "name": "small",
        "data": {"source": "digits", "rows": 400},
        "model": {"hidden": [12]},
        "train": {"epochs": 6, "learning_rate": 1.0},
        "numerics": {"default": "Q6.13", "sigmoid": "pla1"},
        "sweep": {"seeds": 3, "grid": {"numerics.default": ["Q6.3", "Q6.13"]}},
    }


@pytest.fixture
def command(capsys):
    """Run the command line in this process: its exit status, output and messages."""
    from bitkiln.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            main([str(argument) for argument in arguments])
        return end.value.code, *capsys.readouterr()

    return run
