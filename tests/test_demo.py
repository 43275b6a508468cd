import re

from scripts import run_demo


def test_the_demo_survives_run_all_and_each_fix_runs_clean():
    cells = run_demo.execute().cells
    runs = ["".join(run_demo.reports(cell)) for cell in cells if cell.source.startswith("%%dlrun")]
    found = [next(iter(re.findall(r"^(?:error|warning) +([a-z-]+)", report, re.M)), None) for report in runs]
    failures = ["shared-file-offset", "shared-file-offset", "notebook-definition", "collate-mismatch", "fd-exhaustion"]
    assert all(runs)
    assert found == [*(code for failure in failures for code in (failure, None)), "repeated-randomness", "sample-error"]
    shown = "".join(str(cell.get("outputs")) for cell in cells)
    assert "37, 180" in shown and "raised again" in shown and "internal-error" not in shown
