"""A correct notebook ends the same with dlmagic as without it, under every launch and %dlwatch.

A scenario is a header of TOML in comments, then cells marked `# %% setup`, `# %% watched [flags]` and
`# %% check`. What the check cells print is compared with a plain run. The header's keys:

    title    what the notebook does
    needs    further modules
    launch   what auto must pick; "fork" by default
    refused  the launches that must be refused when asked for
    not_in   the launches in which it cannot work, as the docs say
    quick    true if `make test` runs it too; `make test-parity` runs all, with a new kernel for each way
"""

import importlib.util
import re
from pathlib import Path

import pytest

from tests.casebook.case import tomllib
from tests.kernel import Notebook

WAYS = ("auto", "fork", "fresh", "kernel", "watch")
KEYS = {"title", "needs", "launch", "refused", "not_in", "quick"}


class Scenario:
    def __init__(self, path):
        head, *parts = re.split(r"^# %% (\w+)(.*)\n", path.read_text(encoding="utf-8"), flags=re.M)
        self.name, self.meta = path.stem, tomllib.loads(re.sub(r"^# ?", "", head, flags=re.M))
        self.cells = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
        assert set(self.meta) <= KEYS and set(parts[::3]) == {"setup", "watched", "check"}, self.name
        self.launch = self.meta.get("launch", "fork")
        # auto has covered the launch that it picks.
        self.ways = [way for way in WAYS if way not in (self.launch, *self.meta.get("not_in", ()))]

    def play(self, notebook, way):
        """What the check cells printed; None if the launch was refused."""
        printed = []
        for kind, flags, text in self.cells:
            if kind != "watched" or way == "plain":
                result = notebook.ok(text)
                printed += [result.stdout] * (kind == "check")
                continue
            notebook.ok("%load_ext dlmagic" + "\n%dlwatch on" * (way == "watch"))
            result = notebook.run(text if way == "watch" else f"%%dlrun --launch {way}{flags}\n{text}")
            notebook.ok("%dlwatch off")
            if result.error.startswith("LaunchError") and "--launch kernel" in result.error:
                return None
            assert result.status == "ok", result.traceback
            assert notebook.record()["launch"] == {"auto": self.launch, "watch": "kernel"}.get(way, way)
        return printed

    def check(self, notebook_for):
        missing = [name for name in self.meta.get("needs", ()) if not importlib.util.find_spec(name)]
        if missing:
            pytest.skip(f"needs {missing}")
        plain = self.play(notebook_for("plain"), "plain")
        assert plain and all(plain)
        for way in self.ways:
            assert self.play(notebook_for(way), way) == (None if way in self.meta.get("refused", ()) else plain), way


SCENARIOS = [Scenario(path) for path in sorted(Path(__file__).with_name("scenarios").glob("*.py"))]


@pytest.mark.parametrize("scenario", [each for each in SCENARIOS if each.meta.get("quick")], ids=lambda s: s.name)
def test_in_one_kernel(scenario, torch_notebook, tmp_path):
    def cleared(way):
        (tmp_path / way).mkdir()
        torch_notebook.ok(f"%reset -f\n__import__('gc').collect()\n__import__('os').chdir({str(tmp_path / way)!r})")
        return torch_notebook

    scenario.check(cleared)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_in_a_new_kernel_each(scenario, tmp_path):
    notebooks = []

    def started(way):
        while notebooks:
            notebooks.pop().close()
        (tmp_path / way).mkdir()
        notebooks.append(Notebook(tmp_path / way))
        return notebooks[0]

    try:
        scenario.check(started)
    finally:
        for notebook in notebooks:
            notebook.close()
