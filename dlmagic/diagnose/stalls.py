"""Loops that wait and get nothing."""

from __future__ import annotations

from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases
from dlmagic.record.faults import Stall, innermost_user_frame
from dlmagic.record.incidents import incident_of
from dlmagic.record.model import Finding, Loader, Run
from dlmagic.record.state import Holding

HANG_SECONDS = 10  # with no --timeout, the wait after which a loader counts as hung
_DEADLOCK_SECONDS = 1.5


def _gave_up(run: Run, loader: Loader) -> bool:
    incident = incident_of(run, loader)
    own_timeout = incident and incident.phase == "receive" and incident.error.frames[-1].function.endswith("_get_data")
    return bool(own_timeout) or (run.status == "timeout" and loader.waiting > 0)


def _stalled(loader: Loader) -> list[tuple[int, Stall]]:
    stalls = [
        (worker.id, worker.stall)
        for worker in loader.workers
        if worker.stall and (worker.stall.phase != "idle" or worker.stall.suspended)
    ]
    return sorted(stalls, key=lambda pair: -pair[1].seconds)


def _position(loader: Loader, stall: Stall) -> str:
    sample = f" on {phrases.sample(loader, stall.sample)}" if stall.sample else ""
    return f"{phrases.at(innermost_user_frame(stall.frames))}{sample}"


def _lost_to_fork(loader: Loader, stall: Stall) -> Holding | None:
    lost = [holding for holding in loader.holdings if holding.kind in ("held-lock", "lost-threads")]
    named = next((holding for holding in lost if holding.path in stall.touched), None)
    waits_for_thread = any(frame.is_in("/threading.py", "/queue.py") for frame in stall.frames[-2:])
    pool = next((holding for holding in lost if holding.kind == "lost-threads"), None)
    if named and (named.kind == "lost-threads" or any(held.path == named.path for held in stall.holdings)):
        return named
    return pool if waits_for_thread and (stall.lone_futex or stall.seconds > 3) else None


def _in_native_pool(stall: Stall) -> bool:
    """Blocked on a lock of this process that is none of Python's."""
    last = stall.frames[-1] if stall.frames else None
    python_lock = last and (
        last.is_in("/threading.py", "/queue.py") or "acquire" in last.source or last.source.startswith("with ")
    )
    in_pool = any(frame.is_in("concurrent/futures/") for frame in stall.frames)
    return stall.lone_futex and (in_pool or not python_lock)


def fork_deadlock(run: Run, loader: Loader) -> Iterator[Finding]:
    if not loader.is_forked or not (_gave_up(run, loader) or loader.waiting >= _DEADLOCK_SECONDS):
        return
    stalls = [(number, stall) for number, stall in _stalled(loader) if not stall.busy and stall.seconds >= 0.5]
    stuck = [(number, stall) for number, stall in stalls if _lost_to_fork(loader, stall) or _in_native_pool(stall)]
    if not stuck:
        return
    stall, ids = stuck[0][1], [number for number, _ in stuck]
    holding, who = _lost_to_fork(loader, stall), wording.capital(phrases.workers(ids))
    finding = Finding("fork-deadlock", "error", where=innermost_user_frame(stall.frames))
    finding.evidence = {"workers": ids, "owner": holding.path if holding else None, "seconds": stall.seconds}
    waits = f"{who} {'wait' if len(ids) > 1 else 'waits'} for ever{_position(loader, stall)}"
    spawn = 'multiprocessing_context="spawn" avoids it too, since those workers inherit nothing.'
    if not holding:
        finding.title = f"{waits}, on a thread pool that fork left without threads."
        finding.detail = (
            "The worker is blocked on a lock that only another of its threads could release, and it has none. That is "
            "what happens when a library's thread pool (OpenMP, OpenCV, a tokenizer) ran before the "
            f"fork.{phrases.calls(stall.frames)}"
        )
        finding.fix = (
            f"Tell that library to use one thread before its first use, or do not use it before the loop. {spawn}"
        )
        yield finding
        return
    name = phrases.held(loader, holding.path, holding.holder)
    if holding.kind == "held-lock":
        finding.title = f"{waits}, on a lock that was held when it was forked."
        finding.detail = (
            f"{name} was locked at that moment. The worker's copy stays locked, because the thread that would "
            "release it was not copied."
        )
    else:
        finding.title = f"{waits}, on {wording.a(holding.type)} whose threads fork did not copy."
        finding.detail = (
            f"{name} had started threads before the fork. The worker's copy believes that they are still there, so "
            "nothing does the work."
        )
    finding.detail += phrases.calls(stall.frames)
    makers = {
        "lock": "threading.Lock()",
        "RLock": "threading.RLock()",
        "ThreadPoolExecutor": "concurrent.futures.ThreadPoolExecutor()",
    }
    target, maker = fixes.in_worker(holding.path), makers.get(holding.type)
    if target and maker:
        body = [f"import {maker.rpartition('.')[0]}", target[0], f"{target[1]} = {maker}"]
        yield fixes.offer_init(finding, loader, "Make a new one in each worker:", "renew", body, spawn)
    else:
        finding.fix = (
            f"Make it inside each worker: in worker_init_fn, or on first use when os.getpid() has changed. {spawn}"
        )
        yield finding


def hang(run: Run, loader: Loader) -> Iterator[Finding]:
    limit = HANG_SECONDS if run.status == "running" else HANG_SECONDS / 2
    gave_up, own = _gave_up(run, loader), run.process.stall
    if not gave_up and (loader.waiting < limit or run.status == "crashed"):
        return
    if own and (_lost_in_launch(own) or run.process.lost_pool()):
        return
    stalls = _stalled(loader)
    number, stall = stalls[0] if stalls else (None, own)
    waited = wording.duration(loader.waiting or loader.settings.get("timeout") or 0)
    finding = Finding(
        "hang", "error" if run.status != "running" else "warning", evidence={"workers": [n for n, _ in stalls]}
    )
    finding.title = f"The loop waited {waited} for {loader.name}."
    finding.fix = "Rerun with --workers 0 to see whether it also hangs with no workers."
    if not stall:
        finding.detail = "No worker was fetching, and none said where it was."
        yield finding
        return
    who, where = wording.capital(phrases.workers([number])), innermost_user_frame(stall.frames)
    index = (
        stall.sample.index
        if stall.sample
        else next((w.last_index for w in loader.workers if w.id == number), loader.last_index)
    )
    position = _position(loader, stall) + f" on sample {index}" * (
        not stall.sample and stall.phase == "fetch" and index is not None
    )
    finding.where = where
    finding.evidence.update(seconds=stall.seconds, busy=stall.busy, sample=index if stall.phase == "fetch" else None)
    if stall.suspended:
        finding.detail, finding.fix = f"{who} is suspended, by SIGSTOP or a debugger.", "Resume it with SIGCONT."
    elif stall.seconds < 0.5 * (loader.waiting or stall.seconds) and number is not None:
        finding.detail = f"{who} is still making progress, and was last{position}. The batch is slow rather than stuck."
        finding.fix = "Allow more time, use smaller batches, or make that function cheaper."
    else:
        finding.title = f"{who} has been stuck for {wording.duration(max(stall.seconds, loader.waiting))}{position}."
        last = stall.frames[-1] if stall.frames else None
        inside = f" inside {phrases.function(last)} ({last.place})" if last and last is not where else ""
        if stall.busy or stall.holds_gil:
            finding.detail = f"It is running{inside} and getting nowhere: an endless loop, or a very slow step."
            advice = "Bound that loop, and raise an error when the bound is reached."
        else:
            finding.detail = (
                f"It is blocked{inside}, using no processor time: it sleeps, or waits for a lock, a file or the "
                "network."
            )
            advice = "Give that call a timeout, and check that what it waits for can still happen."
        finding.detail += f"{phrases.calls(stall.frames)}"
        finding.detail += f" {wording.capital(phrases.workers(n for n, _ in stalls[1:]))} did not finish either." * (
            len(stalls) > 1
        )
        finding.fix = advice
        if len(stalls) <= 1 and stall.sample and fixes.can_leave_out(loader, index):
            setup, wrap = fixes.without([index])  # type: ignore[list-item]
            fixes.offer(
                finding, loader, f"{advice} To go on without that sample:", setup, wrap, fixes.scan_hint(loader)
            )
    yield finding


def _lost_in_launch(stall: Stall) -> Holding | None:
    lost = [holding for holding in stall.holdings if holding.kind == "lost-threads" and holding.lost_before_cell]
    named = [holding for holding in lost if holding.path in stall.touched]
    waits = any(frame.is_in("/threading.py") for frame in stall.frames[-1:]) and not stall.busy
    certain = stall.lone_futex or (named and stall.seconds > 4)
    return (named or lost)[0] if lost and waits and certain and stall.seconds >= 0.9 else None


def caused_by_launch(run: Run) -> Iterator[Finding]:
    stall = run.process.stall
    if not stall or run.status in ("ok", "failed"):
        return
    holding, pool = _lost_in_launch(stall), run.process.lost_pool()
    if holding:
        detail = f"{holding.path}, {wording.a(holding.type)}, has threads in the kernel."
    elif pool and stall.seconds >= (0.9 if run.status != "running" else HANG_SECONDS / 2):
        detail = f"It is asleep in {pool}, which has a pool of threads in the kernel."
    else:
        return
    where = innermost_user_frame(stall.frames)
    yield Finding(
        "fork-deadlock",
        "error",
        f"The cell waits for ever{phrases.at(where)} because dlmagic forked the kernel, not because "
        f"of a fault of yours.",
        f"{detail} The fork that runs this cell has the pool but not its threads.",
        f"Run the cell with --launch kernel, or {'make the pool inside the cell' if holding else '--launch fresh'}.",
        {"caused_by_launch": True, "owner": holding.path if holding else pool},
        where=where,
    )
