"""A misspelt status, event, field or finding code is an error to mypy, under the project's own settings."""

import ast
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROGRAM = """
from dlmagic.diagnose.rule import loader_rule
from dlmagic.record.model import Finding, Loader, Run, Worker
from dlmagic.record.state import Descriptor
from dlmagic.transport import events

def use(run: Run, loader: Loader, worker: Worker, descriptor: Descriptor) -> None:
"""
RIGHT_AND_WRONG = [
    ('run.status = "{}"', "failed", "faild"),
    ('print(worker.status == "{}")', "crashed", "crashd"),
    ('print(run.launch == "{}")', "fork", "forked"),
    ('print(descriptor.kind == "{}")', "socket", "sock"),
    ('Finding("{}")', "sample-error", "sample_error"),
    ('Finding("hang", "{}")', "warning", "warn"),
    ('loader_rule("lost-state", explains=["{}"])', "loader-bound", "loader-bond"),
    ("events.{}(1, 0)", "WorkerEnded", "WorkerEnd"),
    ("events.WorkerEnded(pid=1, {}=0)", "exit_code", "exitcode"),
    ('print(loader.settings["{}"])', "num_workers", "workers"),
    ("print(loader.{})", "batches", "batchs"),
]


def mypy(*arguments):
    command = [sys.executable, "-m", "mypy", "--config-file", ROOT / "pyproject.toml", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout


def test_mypy_refuses_each_misspelling_and_nothing_else(tmp_path):
    lines = PROGRAM.splitlines()
    for template, right, wrong in RIGHT_AND_WRONG:
        lines += [f"    if input(): {template.format(right)}", f"    if input(): {template.format(wrong)}  # wrong"]
    (file := tmp_path / "misspelt.py").write_text("\n".join(lines))
    refused = {lines[int(number) - 1] for number in re.findall(r"misspelt\.py:(\d+): error", mypy(file))}
    assert refused == {line for line in lines if line.endswith("# wrong")}


class MembershipAsEquality(ast.NodeTransformer):
    """mypy checks `status == "a"`, but not `status in ("a", "b")`."""

    def visit_Compare(self, node):
        match self.generic_visit(node):
            case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [ast.Tuple(items) | ast.Set(items)]) if (
                items and all(isinstance(item, ast.Constant) for item in items)
            ):
                join, compare = (ast.Or, ast.Eq) if isinstance(operator, ast.In) else (ast.And, ast.NotEq)
                return ast.BoolOp(join(), [ast.Compare(left, [compare()], [item]) for item in items])
        return node


def test_no_tuple_in_the_source_has_a_misspelt_member(tmp_path):
    sources = {file.relative_to(ROOT): file.read_text(encoding="utf-8") for file in ROOT.glob("dlmagic/**/*.py")}
    sources[Path("dlmagic/control.py")] = PROGRAM + '    print(run.status in ("failed", "crashd"))'
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(ast.unparse(MembershipAsEquality().visit(ast.parse(text))), encoding="utf-8")
    report = mypy("--cache-dir", tmp_path / "cache", tmp_path / "dlmagic")
    [never_equal] = [line for line in report.splitlines() if "[comparison-overlap]" in line]
    assert "control.py" in never_equal and "crashd" in never_equal
