"""Processes that crashed, exited or were killed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases
from dlmagic.record.codes import FindingCode
from dlmagic.record.faults import Frame, innermost_user_frame
from dlmagic.record.model import Finding, Loader, Run, Worker
from dlmagic.record.samples import Origin

_MEANINGS = {
    "SIGSEGV": "a segmentation fault: native code used a bad pointer",
    "SIGBUS": "a bus error: a page of a mapped file or of shared memory was not there",
    "SIGABRT": "an abort: native code found something wrong and gave up",
    "SIGFPE": "an arithmetic fault in native code",
    "SIGILL": "an instruction that this processor lacks",
}


def _doing(loader: Loader, phase: str, index: int | str | None, sample: Origin | None = None) -> str:
    if phase == "fetch" and index is not None:
        return f" while it fetched {phrases.sample(loader, sample or Origin(index, inner_index=index))}"
    tasks = {"start": "while it was starting", "init": "in worker_init_fn", "iter": "in __iter__"}
    if phase in tasks:
        return f" {tasks[phase]}"
    return f" {'while it collated the batch that ends with' if phase == 'collate' else 'after'} sample {index}" * (
        index is not None
    )


def _last_words(stderr: str) -> str:
    lines = [
        line.strip()
        for line in stderr.replace("\0", "").splitlines()
        if line.strip() and "ERROR: Unexpected" not in line
    ]
    return f' Its last words on stderr: "{lines[-1][:200]}".' if lines else ""


def _place(frames: list[Frame]) -> str:
    where = innermost_user_frame(frames)
    inside = (
        f", inside {phrases.function(frames[-1])} ({frames[-1].place})" if frames and frames[-1] is not where else ""
    )
    return f" It was{phrases.at(where)}{inside}.{phrases.calls(frames)}".replace("was,", "was") if frames else ""


def _offer_skipping(finding: Finding, loader: Loader, phase: str, index: object, advice: str) -> Finding:
    if phase == "fetch" and fixes.can_leave_out(loader, index):
        setup, wrap = fixes.without([index])  # type: ignore[list-item]
        return fixes.offer(
            finding, loader, f"{advice} To go on without that sample:", setup, wrap, fixes.scan_hint(loader)
        )
    finding.fix = advice
    return finding


def _crash(loader: Loader, worker: Worker, who: str, finding: Finding) -> Finding:
    name = worker.signal or "a fault signal"
    finding.code, finding.where = "worker-crash", innermost_user_frame(worker.crash)
    finding.title = f"{who} crashed with {name}{_doing(loader, worker.phase, worker.last_index, worker.last_sample)}."
    meaning = f"{name} is {_MEANINGS[name]}." if name in _MEANINGS else ""
    finding.detail = f"{meaning}{_place(worker.crash)}{_last_words(worker.stderr)}".strip()
    if name == "SIGBUS" and worker.shrunk_maps:
        mapping = worker.shrunk_maps[0]
        finding.detail += (
            f" {phrases.file_name(mapping.target)} is mapped into memory at "
            f"{wording.size(mapping.bytes)}, but the file "
            f"now has {wording.size(mapping.count)}: it was rewritten or cut short after it was "
            f"opened. torch's message "
            "blames shared memory, which is not the cause here."
        )
        finding.evidence["file"] = mapping.target
        finding.fix = (
            "Make the dataset again, so that it maps the file as it is now. Write new versions under another name "
            "and rename them."
        )
        return finding
    advice = "Check what that line passes to native code for this sample, and validate it first."
    return _offer_skipping(finding, loader, worker.phase, worker.last_index, advice)


def _exit(loader: Loader, worker: Worker, who: str, finding: Finding) -> Finding:
    failure = worker.failure if worker.failure and worker.failure.error.is_a("SystemExit") else None
    frames = failure.error.frames if failure else worker.crash
    phase, sample = (failure.phase, failure.sample) if failure else (worker.phase, worker.last_sample)
    call = f"sys.exit({failure.error.message})" if failure else "os._exit()" if frames else "exit() in native code"
    finding.code, finding.where = "worker-exit", innermost_user_frame(frames)
    finding.title = f"{who} called {call}{phrases.at(finding.where)}{_doing(loader, phase, worker.last_index, sample)}."
    status = f" with code {worker.exit_code}" if worker.exit_code is not None else ""
    finding.detail = (
        f"That ended the worker{status}, and all that torch can say is that it exited unexpectedly."
        f"{phrases.calls(frames)}{_last_words(worker.stderr)}"
    )
    return _offer_skipping(
        finding,
        loader,
        phase,
        worker.last_index,
        "Raise an exception there instead of exiting, so that it reaches the loop.",
    )


def _doubt_the_sample(finding: Finding, loader: Loader, dead: list[Worker]) -> None:
    if len({worker.last_index for worker in dead}) > 1 and not any(worker.samples for worker in dead):
        finding.detail += " Each died in its first batch, so the fault is more likely in the code than in one sample."
        finding.fix = f"Look at that line, and at where its values come from. {fixes.scan_hint(loader)}"
        finding.edit = None


def worker_died(run: Run, loader: Loader) -> Iterator[Finding]:
    dead = [worker for worker in loader.workers if worker.status in ("crashed", "killed", "exited")]
    # A worker that exits on a prefetched sample that the loop never asks for has done no harm.
    dead = [worker for worker in dead if worker.status != "exited" or worker.exit_code or run.status != "ok"]
    if not dead:
        return
    worker = min(dead, key=lambda each: ("crashed", "killed", "exited").index(each.status))
    alike = [
        each.id for each in dead if (each.status, each.signal) == (worker.status, worker.signal) and each is not worker
    ]
    who = f"Worker {worker.id}"
    evidence: dict[str, Any] = {"workers": [worker.id, *alike], "exit_code": worker.exit_code, "signal": worker.signal}
    finding = Finding(evidence={**evidence, **({"sample": worker.last_index} if worker.phase == "fetch" else {})})
    if worker.status == "crashed":
        _crash(loader, worker, who, finding)
    elif worker.status == "exited":
        _exit(loader, worker, who, finding)
    else:
        memory = next((gauge.memory for gauge in reversed(worker.history) if gauge.memory), None)
        finding.code, finding.where = "worker-killed", loader.source.iterated
        finding.title = (
            f"{who} (PID {worker.pid}) was killed by {worker.signal}"
            f"{_doing(loader, worker.phase, worker.last_index, worker.last_sample)}."
        )
        finding.detail = "The signal did not come from a fault in its code." + (
            f" Its memory was steady, at {wording.size(memory)} with the pages that it shares." if memory else ""
        )
        finding.detail += " The system counted no kill for memory." * (run.environment.get("oom_kills") == 0)
        finding.detail += _last_words(worker.stderr)
        finding.fix = {
            "SIGALRM": "A signal.alarm() or timer in the worker went off with no handler. Cancel it, or handle it.",
            "SIGXCPU": "The worker reached its limit of processor time. Raise `ulimit -t`, or the job's limit.",
        }.get(
            worker.signal or "",
            "Look for what sent it: a scheduler's or container's limit, a watchdog, `kill` in a script. Their "
            "logs, and dmesg, name the PID.",
        )
    finding.detail += f" The same happened to {phrases.workers(alike)}." if alike else ""
    if worker.status != "killed" and worker.phase == "fetch" and not worker.shrunk_maps:
        _doubt_the_sample(finding, loader, [each for each in dead if each.id in evidence["workers"]])
    yield finding


def cell_died(run: Run) -> Iterator[Finding]:
    process = run.process
    if run.status != "crashed":
        return
    loader = next((loader for loader in run.loaders if loader.waiting and loader.last_index is not None), None)
    doing = _doing(loader, "fetch", loader.last_index) if loader else ""
    code: FindingCode
    if process.signal in _MEANINGS:
        code, what = "worker-crash", f"crashed with {process.signal}"
    else:
        code, what = (
            ("worker-killed", f"was killed by {process.signal}")
            if process.signal
            else ("worker-exit", f"exited with code {process.exit_code}")
        )
    meaning = f"{process.signal} is {_MEANINGS[process.signal]}. " if process.signal in _MEANINGS else ""
    finding = Finding(
        code, "error", f"The {run.subject}'s own process {what}{doing}.", where=innermost_user_frame(process.crash)
    )
    spared = "" if run.subject == "script" else "Without dlmagic this would have ended the kernel."
    finding.detail = f"{meaning}{spared}{_place(process.crash)}{_last_words(process.stderr)}".strip()
    finding.evidence = {"exit_code": process.exit_code, "signal": process.signal, "workers": []}
    finding.fix = (
        "Mend that line."
        if process.crash
        else "Look for a call to exit, or for what sent the signal: dmesg names kills for memory."
    )
    if loader:
        finding.loader, finding.evidence["sample"] = loader.id, loader.last_index
        _offer_skipping(finding, loader, "fetch", loader.last_index, finding.fix)
    yield finding
