"""The report as plain text. Imports neither torch, IPython nor ipywidgets."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from dlmagic import wording
from dlmagic.record.faults import Frame
from dlmagic.record.model import Finding, Loader, Run, Worker
from dlmagic.view import safe, terminal
from dlmagic.view.nodes import Table
from dlmagic.view.safe import clean, clip, one_line
from dlmagic.view.sections import findings, focus, notes, progress, traces, verdict, workers
from dlmagic.view.sections.incidents import Incident, headline_stalls, incidents

_STDERR_LINES = 12
_MAX_INCIDENTS = 8
_LOADERS_WITH_WORKERS = 4


def render(run: Run, *, raising: bool = False) -> str:
    """With `raising`, the run's error is left to the traceback that follows."""
    # Where an idle or moving process happened to be is detail that only the panel has room for.
    found = [incident for incident in traces.worth_showing(run, raising) if not incident.is_glimpse]
    blocks = [_headline(run), *(_finding(run, finding) for finding in run.problems)]
    blocks += [_incident(incident, raising) for incident in found[:_MAX_INCIDENTS]]
    if len(found) > _MAX_INCIDENTS:
        blocks.append(f"And {len(found) - _MAX_INCIDENTS} more errors or stalls, which the panel lists.")
    blocks += _last_words(run)
    if run.loaders:
        blocks.append(plain_table(progress.table(run, run.loaders)))
    if not verdict.is_calm(run):
        blocks += [
            _workers(run, loader, *focus.workers(loader)) for loader in focus.loaders(run, _LOADERS_WITH_WORKERS)[0]
        ]
    blocks.append(_lines([*map(_remark, notes.remarks(run)), *notes.small_print(run)]))
    return _joined(blocks)


def worker_table(run: Run) -> str:
    """Every worker of every loader."""
    return _joined(_workers(run, loader, loader.workers, []) for loader in run.loaders)


def progress_line(run: Run) -> str:
    """One line about the loader in use. What is wrong comes first, since a narrow terminal cuts off the end."""
    parts = [f"{finding.severity} {finding.code}" for finding in run.problems[:1]]
    if run.loaders:
        loader = max(reversed(run.loaders), key=lambda loader: (loader.waiting, loader.pace.last))
        left, speed, waited = progress.time_left(run, loader), progress.speed(loader), progress.waited(loader)
        parts += [
            f"{safe.loader_name(loader)} epoch {loader.epochs}",
            f"batch {progress.batches(loader)}",
            left.text if left.tone == "warn" else f"{left.text} left" if left.text and not left.tone else "",
            speed and f"{speed} samples/s",
            waited and f"waited {waited}",
        ]
    return one_line(f"dlmagic {wording.duration(run.seconds)}: {', '.join(filter(None, parts)) or run.status}", 400)


def alerts(run: Run) -> dict[str, str]:
    """What should not wait for the end of a run, by keys that stay the same while it lasts."""
    found = {f"{finding.code} {finding.loader}": _finding(run, finding) for finding in run.problems}
    for stall in headline_stalls(incidents(run)):
        found[f"{stall.who} {stall.sample}"] = _lines([_incident(stall, raising=False), traces.INTERRUPT_HINT])
    return {key: clean(text) for key, text in found.items()}


def _joined(blocks: Iterable[str]) -> str:
    return clean("\n\n".join(filter(None, blocks)))


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(filter(None, lines))


def _indent(text: str, spaces: int = 4) -> str:
    return textwrap.indent(text, " " * spaces)


def _headline(run: Run) -> str:
    word, _, sentence = verdict.verdict(run)
    if run.problems:  # the first title follows at once
        codes = ", ".join(dict.fromkeys(one_line(finding.code) for finding in run.problems))
        sentence = f"{wording.counted(len(run.problems), 'finding')}: {codes}."
    return f"dlmagic: {word.lower()}, {wording.duration(run.seconds)}. {sentence}"


def _prose(text: str, lead: str = "") -> str:
    passages = findings.passages(text)
    body = "\n".join(_indent(passage.text) if passage.is_code else passage.text for passage in passages)
    return lead + ("\n" if passages[0].is_code else " ") + body if lead and passages else body


def _finding(run: Run, finding: Finding) -> str:
    label = "  ".join(filter(None, map(one_line, [finding.severity, finding.code, findings.loader_of(run, finding)])))
    return _lines(
        [
            label,
            one_line(finding.title, 600),
            _prose(finding.detail),
            _frame(finding.where) if finding.where else "",
            findings.symptoms(finding),
            findings.verification(finding),
            _prose(finding.fix, "Fix:"),
        ]
    )


def _remark(note: Finding) -> str:
    more = _lines([_prose(note.detail), _prose(note.fix)])
    return _lines([f"Note: {one_line(note.title, 600)} ({one_line(note.code)})", _indent(more, 2)])


def _frame(frame: Frame, with_locals: bool = False) -> str:
    place = one_line(f"{frame.place}, in {frame.function}" if frame.function else frame.place)
    variables = [f"      {name} = {value}" for name, value in traces.variables(frame)] if with_locals else []
    return _lines([f"  {place}", _indent(clip(frame.source, 400).strip()), *variables])


def _frames(frames: list[Frame]) -> str:
    """In Python's order, with each run of library frames counted; the innermost frame always shows."""
    frames, left_out = traces.bounded(frames)
    failing = traces.failing_frame(frames)
    lines, folded = [f"  [{left_out:,} outer frames]"] * bool(left_out), 0
    for position, frame in enumerate(frames, 1):
        if frame.user or position == len(frames):
            lines += [f"  [{wording.counted(folded, 'library frame')}]"] * bool(folded)
            lines.append(_frame(frame, with_locals=frame is failing))
        folded = 0 if frame.user else folded + 1
    return _lines(lines)


def _incident(incident: Incident, raising: bool) -> str:
    repeated = raising and incident.ended_run
    lines = [incident.heading]
    if repeated:
        frame = traces.failing_frame(incident.frames)
        lines += [f"  {traces.RAISED_BELOW}", _frame(frame, with_locals=True) if frame else ""]
    else:
        lines += [_indent(clip(incident.text, 4 * traces.MAX_MESSAGE).rstrip(), 2), _frames(incident.frames)]
    if incident.error and not repeated:
        lines.append(_indent(clip(incident.error.summary, traces.MAX_MESSAGE), 2))
        for link, cause in traces.causes(incident.error):
            lines += [
                _indent(f"{link}: {clip(cause.summary, traces.MAX_MESSAGE)}", 2),
                _indent(_frames(cause.frames), 2),
            ]
    return _lines([*lines, *(f"  {wording.capital(line)}" for line in incident.variations(messages=not repeated))])


def _last_words(run: Run) -> list[str]:
    """The end of stderr of workers in trouble: native code often explains itself only there."""
    blocks = []
    for loader in run.loaders:
        troubled = [worker for worker in loader.workers if focus.in_trouble(worker) and worker.stderr.strip()]
        for group in wording.alike(troubled, lambda worker: worker.stderr):
            lines = "\n".join(map(terminal.plain, terminal.emulate(group[0].stderr)[-_STDERR_LINES:]))
            who = wording.workers(worker.id for worker in group)
            blocks.append(f"End of stderr of {who} of {safe.loader_name(loader)}:\n{_indent(lines, 2)}")
    return blocks[:_MAX_INCIDENTS]


def _workers(run: Run, loader: Loader, shown: list[Worker], rest: list[Worker]) -> str:
    if not shown:
        return ""
    table = plain_table(workers.table(run, loader, shown))
    return _lines(
        [f"Workers of {safe.loader_name(loader)}", table, f"The others: {workers.tally(rest)}" if rest else ""]
    )


def plain_table(table: Table) -> str:
    table = table.without_empty_columns()
    rows = [[column.title for column in table.columns], *([cell.text for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if column.kind in ("number", "trend") else str.ljust for column in table.columns]
    return "\n".join(
        "  ".join(pad(text, width) for text, width, pad in zip(row, widths, pads, strict=True)).rstrip() for row in rows
    )
