"""A run saved by any released dlmagic opens whole. Never regenerate a sample: add one for each new format."""

import json
from pathlib import Path

import pytest

import dlmagic
from dlmagic.record import storage
from dlmagic.view import report

SAMPLES = sorted((Path(__file__).parent / "saved").glob("*.json"))


def contains(new, old):
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


def test_every_format_has_a_sample():
    assert {json.loads(file.read_text())["format"] for file in SAMPLES} == set(range(1, storage.FORMAT + 1))


@pytest.mark.parametrize("file", SAMPLES, ids=lambda file: file.name)
def test_a_saved_run_opens_whole(file, tmp_path):
    run = dlmagic.load(file)
    assert contains(run.to_dict(), json.loads(file.read_text()))
    assert run.findings[0].code in report.text(run) and run.findings[0].code in report.page(run)
    run.save(tmp_path / "again.json")
    assert dlmagic.load(tmp_path / "again.json") == run
