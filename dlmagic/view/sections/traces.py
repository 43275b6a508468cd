"""Tracebacks and stacks: the user's frames in view, and library frames folded."""

from __future__ import annotations

import itertools

from dlmagic import wording
from dlmagic.record.faults import Error, Frame, innermost_user_frame
from dlmagic.record.model import Run
from dlmagic.view.nodes import Fold, Piece, Stack, aside, paragraph
from dlmagic.view.safe import clip, named_value, one_line
from dlmagic.view.sections.incidents import Incident, headline_stalls, incidents

INTERRUPT_HINT = "Interrupting stops the run and keeps this report."
RAISED_BELOW = "This is the error raised below."
LINKS = {"cause": "Caused by", "context": "Raised while handling", "hidden": "Hidden by 'from None'"}
MAX_MESSAGE = 4000
_MAX_LOCALS = 16
_MAX_FRAMES = 60
_MAX_CAUSES = 8
_OPEN_INCIDENTS = 4


def variables(frame: Frame) -> list[tuple[str, str]]:
    shown = itertools.islice(frame.locals.items(), _MAX_LOCALS)
    return [(one_line(name, 40), one_line(named_value(name, value), 300)) for name, value in shown]


def failing_frame(frames: list[Frame]) -> Frame | None:
    return innermost_user_frame(frames) or (frames[-1] if frames else None)


def causes(error: Error) -> list[tuple[str, Error]]:
    chain = list(itertools.islice(error.chain(), _MAX_CAUSES + 1))
    return [(LINKS.get(later.link, LINKS["cause"]), cause) for later, cause in itertools.pairwise(chain)]


def bounded(frames: list[Frame]) -> tuple[list[Frame], int]:
    """The innermost frames, and how many were left out; a runaway recursion has a thousand."""
    return frames[-_MAX_FRAMES:], max(0, len(frames) - _MAX_FRAMES)


def _frames(frames: list[Frame]) -> Stack:
    """The user's frames, innermost first since that is where it happened, then the whole stack in a fold."""
    frames, left_out = bounded(frames)
    failing = failing_frame(frames)
    own = [frame for frame in reversed(frames) if frame.user or frame is failing]
    stack = Stack()
    for n, frame in enumerate(own[:6]):
        stack.items[str(n)] = Piece("traces.frame", frame=frame, variables=variables(frame) if frame is failing else [])
    if failing and failing is not frames[-1]:
        stack.items["inside"] = aside(f"Innermost call: {frames[-1].function}, {frames[-1].place}")
    if len(frames) > len(own[:6]):
        stack.items["all"] = Fold(
            "All frames, library ones included", Piece("traces.stack", frames=frames, left_out=left_out)
        )
    return stack


def _error(error: Error) -> Stack:
    stack = Stack(
        {"message": Piece("traces.message", text=clip(error.summary, MAX_MESSAGE)), "frames": _frames(error.frames)}
    )
    for n, (link, cause) in enumerate(causes(error)):
        message = Piece("traces.message", text=f"{link}: {clip(cause.summary, MAX_MESSAGE)}")
        stack.items[f"cause {n}"] = Stack({"message": message, "frames": _frames(cause.frames)}, "dlm-cause")
    return stack


def _incident(incident: Incident, raising: bool) -> Stack:
    repeated = raising and incident.ended_run
    stack = Stack({"heading": paragraph(incident.heading, "dlm-title")}, "dlm-incident")
    if repeated:  # the kernel's traceback has everything but the locals
        frame = failing_frame(incident.frames)
        stack.items["below"] = aside(RAISED_BELOW)
        stack.items["frame"] = Piece("traces.frame", frame=frame, variables=variables(frame)) if frame else None
    elif incident.text:
        stack.items["text"] = Piece("traces.listing", text=clip(incident.text, 4 * MAX_MESSAGE))
    else:
        stack.items["trace"] = _error(incident.error) if incident.error else _frames(incident.frames)
    stack.items["variations"] = aside("\n".join(map(wording.capital, incident.variations(messages=not repeated))))
    return stack


def _listed(found: list[Incident], raising: bool) -> Stack:
    stack = Stack()
    for position, incident in enumerate(found):
        key, body = f"{incident.kind} {incident.loader} {incident.workers[:1]}", _incident(incident, raising)
        stack.items[f"{key} {position}" if key in stack.items else key] = (
            body if position < _OPEN_INCIDENTS else Fold(f"{wording.capital(incident.who)}: {incident.what}", body)
        )
    return stack


def worth_showing(run: Run, raising: bool) -> list[Incident]:
    found = incidents(run)
    if raising:  # the kernel's traceback lacks only locals, and those matter where a sample was being made
        found = [i for i in found if i.workers or i.phase in ("iter", "fetch", "collate") or not i.ended_run]
    if run.status in ("ok", "failed"):  # where the other workers happened to be only distracts from the error
        found = [incident for incident in found if not incident.is_glimpse]
    return found


def stalls_node(run: Run) -> Stack:
    stalls = _listed(headline_stalls(incidents(run)), raising=False)
    hint = paragraph(INTERRUPT_HINT) if stalls and run.status == "running" else None
    return Stack({"stalls": stalls, "hint": hint}, "dlm-card dlm-card-warn")


def node(run: Run, raising: bool) -> Stack:
    """Everything that `stalls_node` does not show."""
    found = worth_showing(run, raising)
    headlines = headline_stalls(found)
    return _listed([incident for incident in found if not any(incident is stall for stall in headlines)], raising)
