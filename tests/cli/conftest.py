import subprocess

import pytest

from dlmagic.cli import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def show(capsys):
    """`dlmagic show` in this process, which spares an interpreter for each case."""

    def call(*arguments):
        status = main(["show", *map(str, arguments)])
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return call
