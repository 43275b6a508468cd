"""The installed command, run as a user runs it."""

import contextlib
import json
import os
import subprocess
import sys
import sysconfig
import textwrap
import time
from pathlib import Path

import psutil

from tests.kernel import survivors

DLMAGIC = str(Path(sysconfig.get_path("scripts"), "dlmagic"))
LIMIT = 90  # only a hang reaches it
_UNSET = ("RANK", "WORLD_SIZE", "NO_COLOR", "PYTHONUNBUFFERED", "PYTHONFAULTHANDLER")


def environment(**extra):
    return {**{name: value for name, value in os.environ.items() if name not in _UNSET}, **extra}


def write(name, code):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(code).lstrip("\n"), encoding="utf-8")
    return name


@contextlib.contextmanager
def started(*command, **variables):
    """In a session of its own, so that its group can be signalled. Whatever is left of it is killed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=environment(**variables), start_new_session=True, **pipes) as process:
        process.family = []
        try:
            yield process
        finally:
            for each in [*process.family, *(descendants(process) if process.poll() is None else ())]:
                with contextlib.suppress(psutil.Error):
                    each.kill()
            process.kill()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def finish(process, stdin=None):
    """The pipes close only when every process of the command has ended."""
    stdout, stderr = process.communicate(stdin, timeout=LIMIT)
    assert not survivors(process.family, 10)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def execute(*command, stdin=None, **variables):
    with started(*command, **variables) as process:
        return finish(process, stdin)


def dlmagic(*arguments, **options):
    return execute(DLMAGIC, *arguments, **options)


def python(*arguments, **options):
    return execute(sys.executable, *arguments, **options)


def record(file="run.json"):
    """A bug in the probe or a rule, which users see as a note, fails the test."""
    saved = json.loads(Path(file).read_text(encoding="utf-8"))
    bugs = [finding["detail"] for finding in saved["findings"] if finding["code"] == "internal-error"]
    assert not bugs, bugs[0]
    return saved


def record_once(condition, file="run.json"):
    """Reading it again and again also shows that it is never half written."""
    deadline = time.monotonic() + LIMIT
    while not (Path(file).exists() and condition(saved := record(file))):
        assert time.monotonic() < deadline, "the record never came to that"
        time.sleep(0.02)
    return saved


def problems(saved):
    return [finding["code"] for finding in saved["findings"] if finding["severity"] != "info"]


def assert_refused(result, *words):
    assert (result.returncode, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1
    assert all(word in result.stderr for word in words), result.stderr
