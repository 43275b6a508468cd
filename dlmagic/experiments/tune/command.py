"""%dltune as the kernel sees it. Trials are kept here as they arrive, so an interrupt loses none."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from dlmagic import wording
from dlmagic.errors import Refusal
from dlmagic.experiments import names, runner
from dlmagic.experiments.progress import Progress
from dlmagic.experiments.subject import Subject, is_loader, subject_of
from dlmagic.experiments.tune import timing, trials
from dlmagic.experiments.tune.call import call_for
from dlmagic.experiments.tune.result import Tuning
from dlmagic.experiments.tune.trials import Measured, Trial
from dlmagic.introspect import code
from dlmagic.introspect.walk import Walk
from dlmagic.record import codec
from dlmagic.record.options import LaunchOption, Options
from dlmagic.system import limits
from dlmagic.view.safe import one_line

_WORTH_PERSISTING = 0.05  # of an epoch
_OVERTIME = 10.0


def tune(shell: Any, expression: str, budget: float, max_workers: int | None, launch: LaunchOption) -> Tuning:
    loader = names.evaluate(shell, expression)
    if not is_loader(loader):
        kind = type(loader).__name__
        raise Refusal(f"{expression} is of type {kind}, not a DataLoader. Give one, with the batch size that you use.")
    subject, notes = subject_of(loader), []
    most = max(32, 2 * limits.cores()) if max_workers is None else max_workers
    if _is_unsplit_stream(subject):
        most = min(most, 1)
        notes.append("This stream does not split itself by get_worker_info(), so more workers would only repeat it.")
    with contextlib.suppress(Exception):  # the trials report what is wrong with it
        most = most if subject.stream else min(most, max(1, len(loader)))
    done: list[Trial] = []
    began = time.monotonic()
    with Progress(shell) as progress:

        def receive(message: dict[str, Any]) -> None:
            if "trial" in message:
                done.append(codec.decode(Trial, message["trial"]))
            elif "trying" in message:
                used = f"{time.monotonic() - began:.0f} of {budget:g} s"
                progress.show(
                    f"Tuning: trial {len(done) + 1}, {wording.counted(message['trying'][0], 'worker')}, {used}"
                )
            elif most > 1 or max_workers:
                notes.extend(message["notes"])

        options, listener = Options(timeout=budget + _OVERTIME, launch=launch), runner.Listener(shell, receive)
        stopped = runner.early_end(
            runner.run_job(shell, timing.tune, loader, options, listener, budget=budget, max_workers=most).run
        )
    failures = {trial.workers: one_line(trial.error).rstrip(".") for trial in done if trial.error}
    if not (chosen := trials.pick(done)):
        if why := next(iter(failures.values()), stopped):
            raise Refusal(f"{expression} could not be measured: {why}. %dlrun {expression} shows what it does.")
        raise Refusal(f"{expression} gave no batch within {budget:g} s. Raise --budget, or see why with %dlrun.")
    for workers, error in failures.items():
        notes.append(f"It failed with {workers} workers: {error}. %dlrun {expression} --workers {workers} shows why.")
    notes += [f"The search stopped early: {stopped}."] * bool(stopped)
    best = _arguments(loader, subject, chosen, done, notes)
    notes += filter(None, [_warming(done), names.stale_warning(shell, expression)])
    call, seconds = call_for(loader, expression, best, shell.user_ns), time.monotonic() - began
    return Tuning(best, call, done, chosen, timing.own_setting(loader), loader.batch_size, seconds, not stopped, notes)


def _is_unsplit_stream(subject: Subject) -> bool:
    """Its workers would each give every sample, which would look like speed. Libraries split their own streams."""
    if not subject.stream:
        return False
    walk = Walk({"dataset": subject.dataset, "worker_init_fn": subject.worker_init_fn})
    of_libraries = any(
        not code.is_user_class(cls) and not code.module_of(cls).startswith("torch.")
        for node in walk.nodes
        if any(base.__name__ == "IterableDataset" for base in type(node.value).__mro__)
        for cls in type(node.value).__mro__[:-1]
        if "__iter__" in vars(cls) and code.module_of(cls) != "collections.abc"
    )
    return not of_libraries and not any(code.names(body) & {"get_worker_info", "getpid"} for body in walk.user_code())


def _arguments(loader: Any, subject: Subject, chosen: Measured, done: list[Trial], notes: list[str]) -> dict[str, Any]:
    workers, prefetch = chosen.setting
    batches, persistent = trials.epoch_batches(done), bool(loader.persistent_workers)
    share = chosen.startup / (chosen.startup + batches / chosen.rate) if batches else 0
    if workers and not persistent and not subject.stream and share > _WORTH_PERSISTING:
        persistent = True
        notes.append(
            f"Starting the workers is {share:.0%} of an epoch, so they are kept. Persistent workers do not see changes "
            "that you make to the dataset between epochs."
        )
    if not workers:
        notes.append("With no workers, loading cannot overlap with the model's step, which is not measured here.")
    return {
        "num_workers": workers,
        "prefetch_factor": prefetch or None,
        "persistent_workers": persistent and workers > 0,
    }


def _warming(done: list[Trial]) -> str:
    warm = max((trial.rate for trial in done[1:] if not trial.workers), default=0)
    if not done[0].rate or warm < 1.5 * done[0].rate:
        return ""
    return (
        f"The first pass was {warm / done[0].rate:.1f} times slower than later ones, as with a cold file cache, and "
        "is left out. Data that does not fit in memory stays cold, and may need more workers."
    )
