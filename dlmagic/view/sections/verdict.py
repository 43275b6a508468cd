"""The first line: running, healthy, or the root cause."""

from __future__ import annotations

from typing import NamedTuple

from dlmagic import wording
from dlmagic.record.model import Run
from dlmagic.view import safe
from dlmagic.view.nodes import Piece, Stack, aside
from dlmagic.view.safe import one_line
from dlmagic.view.sections.incidents import headline_stalls, incidents

_ENDINGS = {
    "failed": ("Failed", "bad"),
    "crashed": ("Crashed", "bad"),
    "timeout": ("Timed out", "bad"),
    "interrupted": ("Interrupted", "warn"),
}


class Verdict(NamedTuple):
    word: str
    tone: str
    sentence: str


def verdict(run: Run) -> Verdict:
    word, tone = _ENDINGS.get(run.status, (one_line(run.status, 20), "quiet"))
    stalls = headline_stalls(incidents(run)) if run.status == "running" else []
    if run.problems:
        cause = run.problems[0]
        if run.status in ("running", "ok"):
            word = "Finished" if run.status == "ok" else "Stalled" if stalls else "Running"
            tone = severity_tone(cause.severity)
        return Verdict(word, tone, one_line(cause.title or cause.code, 600))
    if stalls:
        return Verdict("Stalled", "warn", f"No progress in {stalls[0].who}.")
    if run.status == "running":
        return Verdict("Running", "busy", "No problem so far." if run.loaders else "No DataLoader iterated yet.")
    if run.status == "ok" and run.loaders:
        loaders = wording.counted(len(run.loaders) + run.loaders_omitted, "loader")
        return Verdict("Healthy", "good", f"No problem found in {loaders}.")
    if run.status == "ok":
        return Verdict("Finished", "quiet", "No DataLoader was iterated, so there was nothing to check.")
    return Verdict(word, tone, _without_cause(run))


def severity_tone(severity: str) -> str:
    return "warn" if severity == "warning" else "bad"


def is_calm(run: Run) -> bool:
    return run.status == "ok" and not run.problems


def _without_cause(run: Run) -> str:
    if run.status == "crashed":
        return f"The {run.subject}'s process died{f' of {one_line(run.process.signal)}' if run.process.signal else ''}."
    if run.status == "failed" and run.error:
        fatal = next((loader for loader in run.loaders if loader.fatal), None)
        place = f"while reading {safe.loader_name(fatal)}" if fatal else "outside any loader"
        return f"The {run.subject} raised {one_line(run.error.type)} {place}."
    return "No problem found in a loader up to then."


def node(run: Run) -> Stack:
    # Tenths of a second would only twitch in a live panel.
    clock = f"{run.seconds:.0f} s" if run.status == "running" and run.seconds < 10 else wording.duration(run.seconds)
    return Stack({"verdict": Piece("findings.verdict", verdict=verdict(run)), "clock": aside(clock)}, "dlm-head")
