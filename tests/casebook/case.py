"""A case: a header of TOML in comments, then cells marked `# %% setup`, `# %% broken` and `# %% healthy`."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CASES = Path(__file__).parent / "cases"


@dataclass
class Case:
    name: str
    folder: str
    expect: list  # acceptable codes of the first finding
    mentions: list  # patterns that its title, detail and fix must contain between them
    flags: str
    needs: list
    setup: list
    broken: str | None
    healthy: str | None

    @classmethod
    def read(cls, path):
        head, *parts = re.split(r"^# %% (\w+)\n", path.read_text(encoding="utf-8"), flags=re.M)
        meta = tomllib.loads(re.sub(r"^# ?", "", head, flags=re.M))
        cells = [(kind, text.strip() + "\n") for kind, text in zip(parts[::2], parts[1::2], strict=True)]
        expect = meta.get("expect", [])
        return cls(
            name=path.stem,
            folder=path.parent.name,
            expect=[expect] if isinstance(expect, str) else expect,
            mentions=meta.get("mentions", []),
            flags=meta.get("flags", ""),
            needs=meta.get("needs", []),
            setup=[text for kind, text in cells if kind == "setup"],
            broken=dict(cells).get("broken"),
            healthy=dict(cells).get("healthy"),
        )

    @classmethod
    def named(cls, name):
        return cls.read(next(CASES.rglob(f"{name}.py")))

    def prepare(self, notebook):
        for cell in [*self.setup, "%load_ext dlmagic"]:
            notebook.ok(cell)

    def check_broken(self, notebook, flags=""):
        """Returns the first finding."""
        notebook.run(f"%%dlrun {self.flags} {flags}\n{self.broken}")
        problems = notebook.problems()
        assert problems, f"expected {self.expect}, and nothing was found"
        said = " ".join(problems[0][key] for key in ("title", "detail", "fix"))
        assert problems[0]["code"] in self.expect, said
        assert not [pattern for pattern in self.mentions if not re.search(pattern, said)], said
        return problems[0]

    def check_clean(self, notebook, cell, flags=""):
        notebook.ok(f"%%dlrun {self.flags} {flags}\n{cell}")
        found = [(finding["code"], finding["title"]) for finding in notebook.problems()]
        assert not found, found


def all_cases(*folders):
    return [Case.read(path) for folder in folders for path in sorted((CASES / folder).glob("*.py"))]
