"""An installed dlmagic works away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.casebook.case import Case
from tests.kernel import Notebook

ROOT = Path(__file__).parent.parent


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", *map(str, arguments), "--no-deps"], check=True)


@pytest.mark.parametrize("route", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_install_diagnoses_the_npz_case(tmp_path, route):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    shutil.copytree(ROOT / "dlmagic", source / "dlmagic", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        pip("wheel", source, "--wheel-dir", tmp_path)
        pip("install", next(tmp_path.glob("*.whl")), "--target", site)
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Source"]):
            subprocess.run(["git", *command], cwd=source, check=True)
        pip("install", f"git+{source.as_uri()}", "--target", site)
    work.mkdir()
    notebook, case = Notebook(work, PYTHONPATH=str(site)), Case.named("npz_opened_once")
    try:
        case.prepare(notebook)
        assert case.check_broken(notebook)["code"] == "shared-file-offset"
        assert Path(notebook.value("__import__('dlmagic').__file__")).is_relative_to(site)
    finally:
        notebook.close()
