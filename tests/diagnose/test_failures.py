from dataclasses import replace

import pytest

from dlmagic.diagnose import diagnose
from dlmagic.diagnose.rule import loader_rule
from dlmagic.record.faults import Culprit, Error, Failure, Frame, Stall
from dlmagic.record.samples import Field, Origin, Variant
from dlmagic.record.state import Descriptor, Holding
from tests.diagnose.records import LINE, MB, codes, failed, healthy, history


def library(file, function="f"):
    return Frame(f"/env/site-packages/{file}", 1, function)


def subscript(expression):
    return replace(LINE, expression=expression, locals={"i": "7"}, derived=["i", "end"])


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"kind": "OSError", "message": "truncated"}, "sample-error"),
        ({"kind": "ValueError", "phase": "init"}, "init-error"),
        ({"kind": "IndexError", "frames": [subscript("self.rows[i]")]}, "length-mismatch"),
        ({"kind": "IndexError", "frames": [subscript("self.rows[end]")]}, "length-mismatch"),
        ({"kind": "IndexError", "frames": [subscript("self.rows[i].split()[3]")]}, "sample-error"),
        ({"kind": "IndexError", "frames": [subscript("NAMES[self.labels[i]]")]}, "sample-error"),
        ({"kind": "KeyError", "message": "7", "frames": [subscript("self.rows[i]")]}, "length-mismatch"),
        ({"kind": "KeyError", "message": "'cat'", "frames": [subscript("self.rows[i]")]}, "sample-error"),
        ({"kind": "IndexError", "index": 100}, "length-mismatch"),
        ({"kind": "OSError", "errno": 24}, "fd-exhaustion"),
        ({"kind": "MemoryError"}, "out-of-memory"),
        (
            {"kind": "RuntimeError", "phase": "collate", "frames": [library("torch/storage.py", "_new_shared")]},
            "shm-exhaustion",
        ),
        ({"kind": "RuntimeError", "frames": [LINE, library("torch/cuda/__init__.py")]}, "cuda-in-worker"),
        (
            {"kind": "AssertionError", "frames": [LINE, library("multiprocessing/process.py", "start")]},
            "nested-processes",
        ),
        (
            {
                "kind": "AttributeError",
                "phase": "start",
                "message": "Can't get attribute 'Rows' on <module '__main__'>",
            },
            "notebook-definition",
        ),
    ],
)
def test_what_an_error_is_put_down_to(error, code):
    assert codes(failed(**error)[0])[0] == code


def test_an_error_that_the_cell_handled_or_never_received_is_no_finding():
    run, loader = failed("OSError")
    run.status, run.error, loader.fatal = "ok", None, False
    assert codes(run) == []
    loader.workers[0].failure.delivered = False
    run.status, run.error = "failed", Error("ValueError", "in the model")
    assert codes(run) == []


def test_a_batch_that_was_dropped_is_reported_while_the_loop_still_waits():
    run, loader = healthy()
    run.status = "running"
    loader.workers[0].failure = Failure(
        "send", Error("TypeError"), culprit=Culprit("batch['keys']", "dict_keys", "dict_keys")
    )
    assert codes(run) == ["unpicklable-batch"]


def test_the_odd_sample_of_a_batch_is_named():
    run, loader = failed("RuntimeError", "stack expects each tensor to be equal size", phase="collate")
    forms = [
        Variant("Tensor", "array", "uint8", shape, count=count, examples=[Origin(index)])
        for shape, count, index in (([1, 8], 1, 4), ([3, 8], 9, 0))
    ]
    loader.workers[0].failure.fields = [Field("['x']", forms)]
    [finding] = diagnose(run)
    assert finding.title == "In sample 4, sample['x'] has shape (1, 8); the others have shape (3, 8)."
    assert finding.edit.new == "DataLoader(without(rows, {4}), num_workers=2)"


def share_a_file(loader, used):
    for worker, use in zip(loader.workers, used, strict=True):
        worker.fds = [
            Descriptor(
                9,
                "file",
                "/d/a.zip",
                owner="dataset.zip",
                readable=True,
                buffered=True,
                inherited=True,
                moved=3,
                used=use,
            )
        ]


def test_a_symptom_is_folded_into_its_cause():
    run, loader = failed("BadZipFile", "Bad CRC-32")
    share_a_file(loader, [True, True])
    [finding] = diagnose(run)
    assert (finding.code, finding.severity) == ("shared-file-offset", "error")
    assert [symptom["code"] for symptom in finding.evidence["symptoms"]] == ["sample-error"]


@pytest.mark.parametrize(
    ("used", "found"), [([True, True], ["shared-file-offset"]), ([True, False], []), ([False, False], [])]
)
def test_a_moving_position_counts_only_if_several_workers_move_it(used, found):
    run, loader = healthy()
    share_a_file(loader, used)
    assert codes(run) == found


@pytest.mark.parametrize(
    ("status", "signal", "memory", "code"),
    [
        ("crashed", "SIGSEGV", [100] * 6, "worker-crash"),
        ("exited", None, [100] * 6, "worker-exit"),
        ("killed", "SIGKILL", [100] * 6, "worker-killed"),
        ("killed", "SIGKILL", range(100, 700, 100), "out-of-memory"),
    ],
)
def test_deaths(status, signal, memory, code):
    run, loader = healthy()
    run.status = "failed"
    loader.workers[1] = replace(
        loader.workers[1], status=status, signal=signal, history=history("memory", [n * MB for n in memory])
    )
    assert codes(run) == [code]


@pytest.mark.parametrize(("held_at_fork", "code"), [(True, "fork-deadlock"), (False, "hang")])
def test_a_wait_on_a_lock(held_at_fork, code):
    run, loader = healthy()
    lock = Holding("held-lock", "dataset.lock", "lock", "Rows")
    run.status, loader.waiting, loader.holdings = "timeout", 5, [lock] * held_at_fork
    frames = [replace(LINE, source="with self.lock:")]
    loader.workers[0].stall = Stall(5, frames, "fetch", lone_futex=True, touched=[lock.path], holdings=[lock])
    assert codes(run) == [code]


def test_interrupting_a_healthy_run_is_no_hang():
    run, loader = healthy()
    run.status, loader.waiting = "interrupted", 0.2
    assert codes(run) == []


def test_a_bug_in_a_rule_is_a_note_and_hides_nothing(monkeypatch):
    monkeypatch.setitem(loader_rule.rules, "non-finite", [lambda run, loader: 1 / 0])
    assert [(f.code, f.severity) for f in diagnose(failed("OSError")[0])] == [
        ("sample-error", "error"),
        ("internal-error", "info"),
    ]
