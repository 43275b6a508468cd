"""Errors that the dataset, the sampler or worker_init_fn raised."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases
from dlmagic.record.incidents import Incident, incident_of
from dlmagic.record.model import Finding, Loader, Run


def _subject(loader: Loader, incident: Incident) -> str:
    failure = incident.failure
    if failure.sample:
        return phrases.sample(loader, failure.sample, next(iter(failure.files), ""))
    files = f"; {failure.files[0]}" if failure.files else ""
    return f"a batch (indices {wording.listed(failure.batch, 32)}{files})"


def _story(incident: Incident) -> str:
    text = (
        f"It was raised{phrases.at(incident.where)} in {phrases.workers(incident.ids)}.{phrases.calls(incident.frames)}"
    )
    if incident.root is not incident.error:
        text += f" It reached the loader wrapped in {phrases.error(incident.error, 160)}."
    if lost := incident.failure.lost:
        text += (
            f" The worker could not send this error to the loop ({phrases.error(lost, 160)}), so the loop waits for "
            "ever. Define the exception's class at the top level."
        )
    return text


def sample_error(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    if not incident or incident.phase != "fetch":
        return
    sample = incident.failure.sample
    title = f"Fetching {_subject(loader, incident)} raised {phrases.error(incident.root)}."
    finding = Finding("sample-error", "error", title, _story(incident), where=incident.where)
    finding.evidence = incident.evidence(files=incident.failure.files)
    tools = f"%dlreplay repeats the fetch in the kernel, for %debug. {fixes.scan_hint(loader)}"
    if sample and loader.samples and fixes.can_leave_out(loader, sample.index):
        setup, wrap = fixes.without([int(sample.index)])
        advice = "Mend that sample, or the code that reads it. To go on without it:"
        yield fixes.offer(finding, loader, advice, setup, wrap, after=tools)
    else:
        finding.fix = f"Mend that sample, or the code that reads it. {tools}"
        yield finding


def init_error(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    if not incident:
        return
    # A generator's __iter__ runs only when its first sample is asked for.
    sample, users = incident.failure.sample, [frame for frame in incident.frames if frame.user]
    stream_start = loader.stream and incident.phase == "fetch" and sample and sample.index == 0
    before_loop = bool(stream_start and users and users[0].function.endswith("__iter__") and not users[0].in_loop)
    in_sampler = incident.phase == "receive" and any(
        f.function.endswith(("__iter__", "_next_index")) for f in incident.frames[1:]
    )
    in_sampler &= not any(frame.function.endswith(("_get_data", "start")) for frame in incident.frames)
    if incident.phase not in ("init", "iter", "start") and not before_loop and not in_sampler:
        return
    init = loader.source.worker_init_fn
    what = {
        "init": f"worker_init_fn{f' ({init.name})' if init else ''}",
        "start": "Unpickling the loader's dataset or functions",
        "receive": f"The sampler ({loader.settings.get('sampler')})",
    }.get(incident.phase, f"{loader.dataset.type}.__iter__")
    epoch = f" at the start of epoch {incident.failure.epoch}" if incident.failure.epoch > 1 else ""
    detail = _story(incident)
    if any(worker.exit_code for worker in incident.workers):
        detail += " torch does not catch errors there, so the worker died and the loop heard only that it had exited."
    fix = f"Mend the line{phrases.at(incident.where)}." if incident.where else "Mend what the message names."
    if incident.phase == "init" and "2**32" in incident.root.message:
        fix += f" A worker's seed has 64 bits:{fixes.code('np.random.seed(torch.initial_seed() % 2**32)')}"
    elif incident.phase == "init":
        fix += " It runs once in each worker, after the dataset is copied, and never with num_workers=0."
    title = f"{what} raised {phrases.error(incident.root)}{epoch}."
    yield Finding("init-error", "error", title, detail, fix.rstrip(), incident.evidence(), where=incident.where)


def nested_processes(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    last = incident.root.frames[-1] if incident and incident.root.frames else None
    if not incident or not last or not incident.root.is_a("AssertionError") or not incident.workers:
        return
    if last.is_in("multiprocessing/process.py") and last.function.endswith("start"):
        inner_loader = any(frame.function.endswith("_get_iterator") for frame in incident.frames)
        yield Finding(
            "nested-processes",
            "error",
            f"A worker tried to start processes of its own{phrases.at(incident.where)}.",
            f"DataLoader workers are daemon processes, and those may not have children: {phrases.error(incident.root)}."
            f"{phrases.calls(incident.frames)}",
            "Give the inner DataLoader num_workers=0."
            if inner_loader
            else "Do that work in a plain loop, and raise num_workers instead: the workers are the pool. For work "
            "that waits on I/O, a ThreadPoolExecutor made inside the worker is allowed.",
            incident.evidence(),
            where=incident.where,
        )


def cuda_in_worker(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    if not incident or not incident.workers or not loader.is_forked:
        return
    in_cuda = any(frame.is_in("torch/cuda/") for frame in incident.root.frames)
    if in_cuda or re.search(
        r"CUDA (error: initialization|driver initialization)|re-initialize CUDA", incident.root.message
    ):
        finding = Finding("cuda-in-worker", "error", evidence=incident.evidence(), where=incident.where)
        finding.title = f"A forked worker touched CUDA{phrases.at(incident.where)}."
        finding.detail = (
            f"A process that was forked after CUDA had been used cannot use it: {phrases.error(incident.root)}. "
            "With num_workers=0 the same line runs in the loop's process, where it "
            f"works.{phrases.calls(incident.frames)}"
        )
        advice = "Keep tensors on the CPU in the dataset and in collate_fn, and let the loader pin them:"
        after = "Then move each batch in the loop:" + fixes.code('batch = batch.to("cuda", non_blocking=True)')
        yield fixes.offer(finding, loader, advice, after=after, pin_memory="True")


def handled_errors(run: Run, loader: Loader) -> Iterator[Finding]:
    failures = [f for f in (loader.failure, *(w.failure for w in loader.workers)) if f and f.delivered]
    failures = [failure for failure in failures if not failure.error.is_a("StopIteration")]
    if failures and run.status == "ok":
        subject = f" for {phrases.sample(loader, failures[0].sample)}" if failures[0].sample else ""
        title = (
            f"{loader.name} raised {phrases.error(failures[0].error, 120)}{subject}, and the {run.subject} handled it."
        )
        yield Finding("handled-error", "info", title)
