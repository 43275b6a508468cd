"""The probe beside debuggers, profilers, signal handlers and torch.compile."""

import functools
import signal
import subprocess
import sys
import threading
import time
import weakref

import pytest
from torch.utils.data import DataLoader

import dlmagic
from dlmagic.probe import monitor
from dlmagic.probe.checks.batch_values import BatchValues
from dlmagic.system import proc


@pytest.fixture
def wait_for_a_stall_report(monkeypatch):
    """Blocks until the monitor thread has read this thread's frames."""
    described, describe = threading.Event(), monitor._describe

    def tell(*arguments):
        stall = describe(*arguments)
        described.set()
        return stall

    monkeypatch.setattr(monitor, "STALL_SECONDS", 0.05)
    monkeypatch.setattr(monitor, "_describe", tell)
    return lambda: (described.clear(), described.wait(30), described.clear(), described.wait(30))


def add_up(batch):
    total = batch[0] + 1
    time.monotonic()
    return total + 1


@pytest.mark.parametrize(("install", "event"), [(sys.settrace, "line"), (sys.setprofile, "c_call")])
def test_locals_survive_a_pause_in_a_debugger_or_profiler(wait_for_a_stall_report, install, event):
    def pause(frame, what, argument):
        if frame.f_code is add_up.__code__ and what == event and frame.f_lineno == frame.f_code.co_firstlineno + 2:
            wait_for_a_stall_report()
        return pause if frame.f_code is add_up.__code__ else None

    with dlmagic.watch():
        batches = iter(DataLoader([5], collate_fn=add_up))
        install(pause)
        try:
            batch = next(batches)
        finally:
            install(None)
    assert batch == 7


def test_a_stall_keeps_no_local_alive(wait_for_a_stall_report):
    def train():
        model = threading.Event()
        alive = weakref.ref(model)
        list(DataLoader([0], collate_fn=lambda batch: wait_for_a_stall_report()))
        del model
        return alive()

    with dlmagic.watch():
        assert train() is None


def give_up(number, frame, error=TimeoutError):
    raise error("out of time")


def give_up_once(*arguments):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise TimeoutError("out of time")


class Deadline:
    def __call__(self, number, frame):
        raise TimeoutError("out of time")


@pytest.mark.parametrize(
    "handler", [give_up, functools.partial(give_up, error=TimeoutError), give_up_once, Deadline(), Deadline().__call__]
)
def test_an_error_from_a_signal_handler_reaches_the_user(monkeypatch, handler):
    def signalled(*arguments):
        with proc.may_fail:
            signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(BatchValues, "after_collate", signalled)
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with dlmagic.watch(), pytest.raises(TimeoutError, match="out of time"):
            list(DataLoader(range(4)))
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize(
    ("error", "lacking"), [(MemoryError(), "memory"), (RecursionError(), "stack"), (OSError(24, ""), "descriptors")]
)
def test_a_starved_check_leaves_a_note(monkeypatch, error, lacking):
    def starved(*arguments):
        raise error

    monkeypatch.setattr(BatchValues, "after_collate", starved)
    with dlmagic.watch() as run:
        assert len(list(DataLoader(range(4)))) == 4
    assert [(note.code, lacking in note.title) for note in run.findings] == [("check-skipped", True)]


def in_a_new_interpreter(source, folder):
    done = subprocess.run([sys.executable, "-c", source], cwd=folder, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.splitlines()


def test_names_in_a_profile_outlive_the_imports_in_it(tmp_path):
    (tmp_path / "late.py").write_text("class Late: pass")
    source = """if True:
        import os, torch, dlmagic
        with dlmagic.watch(), torch.profiler.profile(with_stack=True) as profile:
            import late
            list(torch.utils.data.DataLoader(range(8), num_workers=1))
        reuse = [f"{n:08}" for n in range(200_000)]
        names = {event.name for event in profile.events() if os.path.basename(event.name).startswith("late.py")}
        print(*sorted(name.rpartition(": ")[2] for name in names))
    """
    assert in_a_new_interpreter(source, tmp_path) == ["<module> Late"]


def test_torch_compile_makes_the_same_graphs_and_none_of_dlmagic(tmp_path):
    source = """if True:
        import contextlib, torch, dlmagic
        from torch._dynamo.convert_frame import input_codes
        torch.multiprocessing.set_start_method("fork")
        def epoch(loader):
            return len(list(loader)) + next(iter(loader)).sum()
        def collate(rows):
            return torch.tensor(rows) * 2
        for watching in (contextlib.nullcontext, lambda: dlmagic.watch()):
            torch.compiler.reset()
            graphs = []
            compiled = torch.compile(epoch, backend=lambda graph, _: graphs.append(graph) or graph)
            with watching() as run:
                loaders = [torch.utils.data.DataLoader(range(8), 2, num_workers=n, collate_fn=collate) for n in (0, 1)]
                totals = list(map(compiled, loaders))
            files = {body().co_filename for body in input_codes.seen if body()}
            print(totals, len(graphs), [file for file in files if "/dlmagic/" in file or "<dlm" in file])
        print(run.findings, [loader.batches for loader in run.loaders])
    """
    plain, watched, found = in_a_new_interpreter(source, tmp_path)
    assert watched == plain and " 0 [" not in plain and found == "[] [5, 5]"
