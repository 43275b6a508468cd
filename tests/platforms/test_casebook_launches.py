"""The whole casebook under the launches that are not Linux's default (make test-launches)."""

import pytest

from tests.casebook.case import all_cases
from tests.casebook.test_casebook import DEPENDS_ON_LOAD

pytestmark = pytest.mark.slow

# Cases that a new interpreter cannot run: dlmagic must refuse, naming this. Under auto they get the kernel launch.
CANNOT_TRAVEL = {}


@pytest.mark.parametrize("launch", ["fresh", "kernel"])
@pytest.mark.parametrize("case", all_cases("core", "loud", "silent", "healthy"), ids=lambda case: case.name)
def test_case(case, launch, new_notebook, request):
    if case.name in DEPENDS_ON_LOAD:
        request.applymarker(pytest.mark.xfail(reason="depends on the machine's load", strict=False))
    flags = f"--launch {launch}"
    case.prepare(new_notebook)
    if launch == "fresh" and case.name in CANNOT_TRAVEL:
        error = new_notebook.run(f"%%dlrun {flags}\n{case.broken or case.healthy}").error
        assert error.startswith("LaunchError") and CANNOT_TRAVEL[case.name] in error
        return
    if case.broken:
        case.check_broken(new_notebook, flags)
    if case.healthy:
        case.check_clean(new_notebook, case.healthy, flags)
