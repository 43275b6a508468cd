"""Running an experiment's reruns."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from IPython.utils.capture import capture_output

from dlmagic import session
from dlmagic.errors import LaunchError
from dlmagic.experiments import runner
from dlmagic.experiments.progress import Progress
from dlmagic.experiments.verify import changes, experiments, verdict
from dlmagic.experiments.verify.verdict import Evidence
from dlmagic.record.model import Run
from dlmagic.session import LastRun

# True is a rerun with the change. The last is as written, so that under the kernel launch its names remain.
_RERUNS = (True, False, True, True, False)
_LEAST_SECONDS = 10.0


def verify(shell: Any, memory: LastRun) -> None:
    """Test the run's first finding, and write the result into it."""
    run = memory.run
    if not run.problems:
        return
    finding = run.problems[0]
    loader = next((loader for loader in run.loaders if loader.id == finding.loader), None)
    experiment = experiments.choose(run, loader, finding) if loader else None
    if not loader or not experiment:
        finding.evidence["experiment"] = "--verify has no experiment for this finding."
    elif run.status == "interrupted":
        finding.evidence["experiment"] = "--verify does not rerun an interrupted cell. Let --timeout S end it instead."
    else:
        evidence = Evidence(run, loader, finding, experiment)
        obstacle = _gather(shell, memory, evidence)
        finding.verified, sentence = verdict.judge(evidence)
        if obstacle:
            finding.verified = None if len(evidence.changed) < 2 else finding.verified
            sentence = f"{sentence} {obstacle}" if evidence.changed else obstacle
        finding.evidence["experiment"] = sentence
        if finding.verified is False:
            verdict.retract(evidence, sentence)


def _gather(shell: Any, memory: LastRun, evidence: Evidence) -> str:
    """Returns what kept the reruns from finishing, if anything did."""
    with Progress(shell) as progress:
        for number, changed in enumerate(_RERUNS, 1):
            how = evidence.experiment.phrase if changed else "as written"
            progress.show(f"Verifying {evidence.finding.code}: rerun {number} of {len(_RERUNS)}, {how}")
            try:
                rerun, applied = _rerun(shell, memory, evidence, changed)
            except KeyboardInterrupt:
                return "The experiment was interrupted."
            except LaunchError as error:
                return f"The cell could not be run again: {error}"
            if rerun.status == "interrupted":
                return "The experiment was interrupted."
            if changed and not applied:
                return f"The cell could not be rerun {how}: it ended too early, or its loader makes no new iterator."
            (evidence.changed if changed else evidence.as_written).append(rerun)
    return ""


def _rerun(shell: Any, memory: LastRun, evidence: Evidence, changed: bool) -> tuple[Run, bool]:
    assert memory.cell and memory.options
    run, experiment = evidence.run, evidence.experiment
    patience = max(_LEAST_SECONDS, 3 * run.seconds)
    options = dataclasses.replace(memory.options, keep=[], timeout=memory.options.timeout or patience)
    if changed and experiment.change == "no-workers":
        options.workers = 0
    prefetched = (evidence.loader.settings.get("prefetch_factor") or 2) * len(evidence.loader.workers)
    prelude = runner.call_text(
        changes.apply,
        change=experiment.change if changed else "",
        dataset=evidence.loader.dataset.type,
        batches=2 * (evidence.batches(run) + prefetched) + 32,
        seconds=max(3.0, 2 * run.seconds),
        samples=experiment.samples,
        stand_in=experiment.stand_in,
    )
    heard: list[Any] = []
    try:
        cell = dataclasses.replace(memory.cell, prelude=prelude)
        # Under the kernel launch, the cell's output does not pass through the listener.
        with capture_output() if run.launch == "kernel" else contextlib.nullcontext():
            return session.run_and_diagnose(shell, cell, options, runner.Listener(shell, heard.append)).run, bool(heard)
    finally:
        changes.undo()
