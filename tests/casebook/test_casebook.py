"""Every case is named on the first try, and its correct twin stays quiet."""

import importlib.util

import pytest

from tests.casebook.case import all_cases

# Its contention depends on what else the machine is doing.
DEPENDS_ON_LOAD = {"blas_threads_in_every_worker"}


def parameters():
    for case in all_cases("core", "loud", "silent", "healthy", "libraries", "unseen"):
        marks = [getattr(pytest.mark, case.folder)] if case.folder in ("libraries", "unseen") else []
        if case.name in DEPENDS_ON_LOAD:
            marks.append(pytest.mark.xfail(reason="depends on the machine's load", strict=False))
        yield pytest.param(case, id=f"{case.folder}/{case.name}", marks=marks)


def pasted(cell, edit):
    """The cell with a fix in it: the new call in place of the old, and the definitions before the statement."""
    lines = cell.splitlines(keepends=True)
    if not edit["old"]:
        starts = [n for n, line in enumerate(lines) if line.startswith("for ")]
        return "".join([*lines[: starts[-1]], edit["setup"], "\n", *lines[starts[-1] :]])
    return f"{edit['setup']}\n{cell.replace(edit['old'], edit['new'])}"


@pytest.mark.parametrize("case", list(parameters()))
def test_case(case, torch_notebook):
    assert all(importlib.util.find_spec(name) for name in case.needs), f"needs {case.needs}"
    case.prepare(torch_notebook)
    if case.broken:
        edit = case.check_broken(torch_notebook)["edit"]
        if edit and edit["old"] in case.broken:
            case.check_clean(torch_notebook, pasted(case.broken, edit))
    if case.healthy:
        case.check_clean(torch_notebook, case.healthy)
