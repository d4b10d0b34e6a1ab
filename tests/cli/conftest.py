from typing import NamedTuple

import pytest

from tests.cli.running import save
from tests.mel.samples import model_for
from vocoder.cli import main


class Result(NamedTuple):
    status: int
    out: str
    errors: list[str]


@pytest.fixture
def vocoder(tmp_path, monkeypatch, capsysbinary):
    """Runs commands in a scratch folder that holds tiny.safetensors and a.npy."""
    monkeypatch.chdir(tmp_path)
    model_for().save("tiny.safetensors")
    save("a.npy")

    def run(*arguments):
        status, (out, err) = main([str(argument) for argument in arguments]), capsysbinary.readouterr()
        return Result(status, out.decode("latin-1"), err.decode().splitlines())

    return run
