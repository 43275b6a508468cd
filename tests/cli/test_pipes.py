"""--json and --html into something that is not a file."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.cli.command import DLMAGIC, descendants, execute, finish, started, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs FIFOs and signals")

WAITS = "import time\nprint('ready', flush=True)\nwhile True: time.sleep(0.01)"


@pytest.fixture(autouse=True)
def _fifo(_in_an_empty_folder):
    os.mkfifo("pipe")


@pytest.mark.parametrize(
    ("flag", "send", "number"),
    [("--json", os.kill, signal.SIGTERM), ("--html", os.killpg, signal.SIGINT), ("--json", os.kill, signal.SIGKILL)],
)
def test_a_signal_ends_the_wait_for_a_reader(flag, send, number):
    with started(DLMAGIC, "run", flag, "pipe", write("train.py", "print('trained')")) as process:
        assert "Waiting for a program to read pipe" in process.stderr.readline()
        process.family = descendants(process)
        send(process.pid, number)
        result = finish(process)
    assert result.returncode == -number and "trained" in result.stdout and "dlmagic: " in result.stdout


def test_a_reader_that_comes_late_gets_the_record():
    with started(DLMAGIC, "run", "--json", "pipe", write("train.py", "pass")) as process:
        assert "Waiting" in process.stderr.readline()
        assert json.loads(Path("pipe").read_text())["status"] == "ok"
        assert finish(process).returncode == 0


@pytest.mark.parametrize("read", [True, False], ids=["read", "unread"])
def test_one_signal_during_the_run_is_enough(read):
    with started(DLMAGIC, "run", "--json", "pipe", write("train.py", WAITS)) as process:
        assert process.stdout.readline() == "ready\n"
        process.family = descendants(process)
        process.terminate()
        if read:
            assert json.loads(Path("pipe").read_text())["status"] == "interrupted"
        assert finish(process).returncode == -signal.SIGTERM


def test_a_signal_ends_the_wait_for_a_reader_that_takes_nothing():
    reader = os.open("pipe", os.O_RDWR | os.O_NONBLOCK)
    try:
        os.write(reader, bytes(1 << 20))  # as much as fits
        with started(DLMAGIC, "run", "--json", "pipe", write("train.py", "pass")) as process:
            assert "Waiting" in process.stderr.readline()
            process.terminate()
            assert finish(process).returncode == -signal.SIGTERM
    finally:
        os.close(reader)


@pytest.mark.parametrize("target", ["/dev/stdout train.py | cat > out", "/dev/stdout train.py > out"])
def test_standard_output_gets_one_record_after_what_the_script_printed(target):
    write("train.py", "print('trained')")
    assert execute("bash", "-c", f'"$0" run --quiet --json {target}', DLMAGIC).returncode == 0
    printed, saved = Path("out").read_text().splitlines()
    assert (printed, json.loads(saved)["status"]) == ("trained", "ok")
    assert sorted(os.listdir()) == ["out", "pipe", "train.py"]


def test_process_substitution_gets_one_record():
    result = execute("bash", "-c", '"$0" run --quiet --json >(cat) "$1"', DLMAGIC, write("train.py", "pass"))
    assert (result.returncode, json.loads(result.stdout)["status"]) == (0, "ok")
