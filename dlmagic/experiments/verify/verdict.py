"""What a set of reruns says about a finding."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

from dlmagic.diagnose import fixes
from dlmagic.experiments.verify.changes import FarEnough
from dlmagic.experiments.verify.experiments import Experiment, blamed, is_failure
from dlmagic.record.model import Finding, Loader, Run

_SEVERITIES = ("error", "warning", "info")


@dataclass
class Evidence:
    run: Run
    loader: Loader
    finding: Finding
    experiment: Experiment
    as_written: list[Run] = field(default_factory=list)  # the reruns; the run itself counts too
    changed: list[Run] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return is_failure(self.run, self.finding)

    def _loaders(self, run: Run) -> list[Loader]:
        return [loader for loader in run.loaders if loader.dataset.type == self.loader.dataset.type]

    def batches(self, run: Run) -> int:
        return sum(loader.batches for loader in self._loaders(run))

    def _alike(self, run: Run) -> list[Finding]:
        ids = [None, *(loader.id for loader in self._loaders(run))]
        return [each for each in run.problems if each.code == self.finding.code and each.loader in ids]

    def shows(self, run: Run) -> bool:
        """Whether a rerun has the finding's symptom."""
        if self.experiment.change == "leave-out":
            experiment = self.experiment
            suspects = {*experiment.samples, *([experiment.stand_in] if experiment.stand_in_is_good else [])}
            return any(not blamed(each) or suspects & set(blamed(each)) for each in self._alike(run))
        if self.finding.code == "duplicate-samples":  # no rule can see duplicates in one process, so count
            return self._first_epoch(run) >= self._first_epoch(self.run)
        if not self.failed:
            return bool(self._alike(run))
        if not fails(run) or any(run is each for each in (self.run, *self.as_written)):
            return fails(run)
        # A failure that comes later, or from the cell's own code, is another one.
        furthest = max(map(self.batches, [self.run, *filter(fails, self.as_written)]))
        same_error = bool(run.error and self.run.error and run.error.type == self.run.error.type)
        return self.batches(run) <= furthest and (same_error or any(loader.fatal for loader in run.loaders))

    def _first_epoch(self, run: Run) -> int:
        epochs = [epoch for loader in self._loaders(run)[:1] for epoch in loader.passes[:1]]
        return sum(share.samples for epoch in epochs for share in epoch.shares)

    def fails_earlier(self, run: Run) -> bool:
        """A changed run that failed before it came to the symptom says nothing about it."""
        return fails(run) and self.batches(run) < self.batches(self.run) and not self.shows(run)

    def wanders(self) -> bool:
        """In a fixed order, the failure came at another sample each time, and leaving one out did not help."""
        if self.experiment.change != "leave-out" or self.loader.settings.get("sampler") != "SequentialSampler":
            return False
        elsewhere = [run for run in self.as_written if self._alike(run) and not self.shows(run)]
        return bool(self.changed) and len(elsewhere) >= 2 and all(self._alike(run) for run in self.changed)


def fails(run: Run) -> bool:
    return run.status != "ok" and not (run.error and run.error.type == FarEnough.__name__)


def judge(evidence: Evidence) -> tuple[bool | None, str]:
    """Whether the finding holds, and the experiment in a sentence."""
    written, changed = [evidence.run, *evidence.as_written], evidence.changed
    before, after = sum(map(evidence.shows, written)), sum(map(evidence.shows, changed))
    sentence = (
        f"{'The cell failed' if evidence.failed else 'It showed in'} {before} of {len(written)} "
        f"{'' if evidence.failed else 'runs '}as written, {after} of {len(changed)} {evidence.experiment.phrase}."
    )
    if changed and after == len(changed):
        stand_in = f" Sample {evidence.experiment.stand_in}, which was fine before, failed in its place."
        return False, sentence + stand_in * (evidence.failed and evidence.experiment.stand_in_is_good)
    if evidence.wanders():
        return False, f"{sentence} The other runs failed at other samples, in the same order of samples."
    if after or before < 2 or len(changed) < 2 or any(map(evidence.fails_earlier, changed)):
        return None, f"{sentence} That settles nothing."
    if later := next((run for run in changed if fails(run) and evidence.failed), None):
        reason = later.problems[0].title if later.problems else later.error.summary if later.error else later.status
        sentence += f" It then failed in another way: {reason[:300]}"
    return True, sentence


def retract(evidence: Evidence, sentence: str) -> None:
    """What the changed cell still shows takes the finding's place. Where that is nothing new, it stays in view."""
    run, finding = evidence.run, evidence.finding
    known = {each.code for each in run.findings}
    others = [copy.deepcopy(each) for each in evidence.changed[0].problems if each.code not in known]
    for each in others:
        each.evidence["seen"] = f"in a rerun {evidence.experiment.phrase}"
    finding.title, finding.edit, finding.needs = f"Retracted: {finding.title}", None, []
    finding.evidence["retracted"] = True
    if others:
        finding.severity, finding.detail, finding.fix = "info", sentence, ""
        finding.evidence.pop("symptoms", None)
    elif evidence.experiment.change == "leave-out":
        finding.fix = (
            "The sample is not the cause, so leaving it out will not help. Look at that line for a random draw, or "
            "for state that earlier fetches leave behind. %dlreplay repeats the fetch with its random state."
        )
        finding.needs = fixes.loader_expressions(evidence.loader)[:1]
    else:
        finding.fix = f"The cause lies elsewhere: it was no different {evidence.experiment.phrase}."
    run.findings = sorted([*others, *run.findings], key=lambda each: _SEVERITIES.index(each.severity))
