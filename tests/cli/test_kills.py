"""Jobs get killed. The script must fare as under `python`, and the record must say what happened."""

import os
import signal
import sys

import psutil
import pytest

from tests.cli.command import DLMAGIC, descendants, dlmagic, finish, problems, record, record_once, started, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")

WAITS = """
    import threading
    def train():
        threading.Event().wait()
    train()
"""
STUCK_WORKER = """
    import threading
    from torch.utils.data import DataLoader, Dataset
    class Remote(Dataset):
        def __len__(self): return 32
        def __getitem__(self, i):
            if i == 13: threading.Event().wait()
            return i
    for batch in DataLoader(Remote(), batch_size=4, num_workers=2, multiprocessing_context="fork"): pass
"""
SENDERS = pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the command", "to its group"])


def in_train(saved):
    return "in train" in (saved["process"]["stack"] or "")


@SENDERS
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_ends_it_and_leaves_the_last_stack(send, number):
    with started(DLMAGIC, "run", "--json", "run.json", write("train.py", WAITS)) as process:
        record_once(in_train)
        process.family = descendants(process)
        send(process.pid, number)
        result = finish(process)
    assert result.returncode == -number
    assert (record()["status"], problems(record())) == ("interrupted", [])
    assert in_train(record()) and "in train" in result.stdout and f"sent {number.name}" in result.stdout
    assert ("KeyboardInterrupt" in result.stderr) == (number == signal.SIGINT)


@pytest.mark.parametrize(("send", "status"), [(os.kill, "interrupted"), (os.killpg, "running")])
def test_sigkill_leaves_a_record_and_no_process(send, status):
    with started(DLMAGIC, "run", "--json", "run.json", write("train.py", WAITS)) as process:
        record_once(in_train)
        process.family = descendants(process)
        send(process.pid, signal.SIGKILL)
        finish(process)
    assert record()["status"] == status and in_train(record())
    shown = dlmagic("show", "run.json")
    assert shown.returncode == 1 and "in train" in shown.stdout
    assert ("sent SIGKILL" if status == "interrupted" else "killed with no warning") in shown.stdout


@SENDERS
def test_a_scripts_own_handler_runs_once_and_the_script_goes_on(send):
    script = write(
        "train.py",
        """
        import os, signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"checkpoint\\n"))
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
        print("ready", flush=True)
        while True: time.sleep(0.01)  # Python misses a signal that comes just before a blocking call
        """,
    )
    with started(DLMAGIC, "run", "--quiet", "--json", "run.json", script) as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid, signal.SIGTERM)
        assert process.stdout.readline() == "checkpoint\n"
        record_once(lambda saved: any("SIGTERM" in finding["title"] for finding in saved["findings"]))
        process.send_signal(signal.SIGUSR1)  # passed on in order, so after any second SIGTERM
        assert (process.stdout.read(), process.wait()) == ("", 0)
    assert record()["status"] == "ok"


def test_a_signal_that_nohup_ignores_stays_ignored():
    script = write("train.py", "import os, signal\nos.killpg(0, signal.SIGHUP)\nprint('alive')")
    with started("nohup", DLMAGIC, "run", "--quiet", script) as process:
        result = finish(process)
    assert (result.returncode, result.stdout) == (0, "alive\n")


def test_a_segfault_names_its_line():
    script = write("train.py", "import ctypes\ndef parse():\n    ctypes.string_at(0)\nparse()")
    result = dlmagic("run", "--json", "run.json", script)
    assert (result.returncode, record()["status"], record()["process"]["signal"]) == (1, "crashed", "SIGSEGV")
    assert "train.py line 3" in result.stdout and "kernel" not in result.stdout


def test_the_crash_of_a_process_that_the_script_forked_is_not_the_scripts():
    script = write("train.py", "import ctypes, os\nos.wait() if os.fork() else ctypes.string_at(0)")
    assert dlmagic("run", "--json", "run.json", script).returncode == 0
    assert record()["process"]["crash"] == []


def test_a_kill_of_the_script_alone_is_a_finding():
    with started(DLMAGIC, "run", "--json", "run.json", write("train.py", WAITS)) as process:
        psutil.Process(record_once(in_train)["process"]["pid"]).kill()
        assert finish(process).returncode == 1
    assert (record()["status"], problems(record())) == ("crashed", ["worker-killed"])
    assert in_train(record())


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_a_signal_keeps_a_stuck_workers_stack_and_blames_no_worker_for_dying(send, number):
    def stuck_stack(saved):
        workers = [worker for loader in saved["loaders"] for worker in loader["workers"]]
        return next((w["stack"] for w in workers if w["last_index"] == 13 and w["stack"]), "")

    with started(DLMAGIC, "run", "--json", "run.json", write("train.py", STUCK_WORKER)) as process:
        record_once(lambda saved: stuck_stack(saved) and saved["loaders"][0]["waiting"] >= 1)
        process.family = descendants(process)
        send(process.pid, number)
        assert finish(process).returncode == -number
    assert record()["loaders"][0]["waiting"] >= 1
    assert record()["status"] == "interrupted" and "Event().wait()" in stuck_stack(record())
    assert not any(code.startswith("worker-") for code in problems(record()))


def test_timeout_stops_a_hang():
    result = dlmagic("run", "--timeout", "2", "--json", "run.json", write("train.py", STUCK_WORKER))
    assert (result.returncode, record()["status"], problems(record())) == (1, "timeout", ["hang"])
    assert "sample 13" in result.stdout and "KeyboardInterrupt" not in result.stderr
