"""A scan as the kernel sees it. Results are added up here as they arrive, so an interrupt loses none."""

from __future__ import annotations

import heapq
import itertools
import statistics
import time
from collections import deque
from typing import Any

from dlmagic import session, wording
from dlmagic.errors import Refusal
from dlmagic.experiments import names, runner
from dlmagic.experiments.progress import Progress
from dlmagic.experiments.scan import crew, forms
from dlmagic.experiments.scan.census import Census, Judgement
from dlmagic.experiments.scan.indices import Indices
from dlmagic.experiments.scan.result import Group, Scan
from dlmagic.experiments.scan.worker import SLOWEST
from dlmagic.experiments.subject import Subject, is_loader, subject_of
from dlmagic.introspect import origins
from dlmagic.record import codec, secrets
from dlmagic.record.faults import Frame
from dlmagic.record.options import LaunchOption, Options
from dlmagic.system import limits
from dlmagic.view.safe import one_line

STREAM_LIMIT = 1_000_000  # for a stream of unknown length, which may be endless
_MAX_CAUSES = 200
_COLLATE_TRIALS = 64
_MAX_DEFAULT_WORKERS = 16
_ENDINGS = {
    "error": "the stream cannot go on after an error",
    "death": "a stream cannot be resumed after a crash or a hang",
    "limit": "it reached its limit, which --limit sets",
}


class Collector:
    def __init__(self) -> None:
        self.census = Census()
        self.faults: dict[tuple[Any, ...], Group] = {}
        self.scanned = 0
        self.slowest: list[list[Any]] = []
        self.typical: deque[float] = deque(maxlen=256)
        self.ending = ""
        self.unfit: Group | None = None
        self.tolerated: set[int] = set()

    def receive(self, report: dict[str, Any]) -> None:
        for form, indices in report.get("forms", ()):
            self.census.add(forms.from_json(form), indices)
            self.scanned += len(indices)
        for fault in report.get("faults", ()):
            self._group_for(fault).members.add([fault["index"]])
            self.scanned += 1
        if report.get("ending") == "death":  # the count of the last few died with the worker
            self.scanned = report["faults"][0]["index"] + 1
        self.slowest = heapq.nlargest(SLOWEST, self.slowest + report.get("slowest", []))
        self.ending = report.get("ending", self.ending)
        if report.get("typical"):
            self.typical.append(report["typical"])
        if report.get("tolerated"):
            self.tolerated.add(report["index"])
        if "unfit" in report:
            self.unfit = _group(report["unfit"])

    def _group_for(self, fault: dict[str, Any]) -> Group:
        """One type of error from one line is one cause, whatever file or number its message names."""
        where = fault["where"] or {}
        key = (fault["kind"], fault["name"], where.get("file"), where.get("line"), fault.get("sample_type"))
        if key not in self.faults and len(self.faults) >= _MAX_CAUSES:
            return self.faults.setdefault((fault["kind"],), Group(fault["kind"], "various other causes"))
        known = self.faults.get(key)
        if known is None or (len(known.members) < 64 and fault["index"] < known.members.first):
            self.faults[key] = _group(fault)  # the message that is shown belongs to the first index that is shown
            self.faults[key].members = known.members if known else self.faults[key].members
        return self.faults[key]


def _group(fault: dict[str, Any]) -> Group:
    cause = secrets.mask(": ".join(filter(None, [fault["name"], fault["message"]])))
    where = fault["where"] and codec.decode(Frame, fault["where"])
    return Group(fault["kind"], cause, where=where, file=fault.get("file", ""))


def scan(
    shell: Any, expression: str, workers: int | None, timeout: float, limit: int | None, launch: LaunchOption
) -> Scan:
    value = names.evaluate(shell, expression)
    subject = subject_of(value, expression)
    total, stop = _extent(subject, expression, limit)
    usual = max(value.num_workers if is_loader(value) else 0, min(limits.cores(), _MAX_DEFAULT_WORKERS))
    workers = 1 if subject.stream else max(1, min(workers or usual, stop))
    result = Scan(expression, subject.dataset, subject.stream, None if subject.stream else total, workers)
    collector, options, began = Collector(), Options(launch=launch), time.monotonic()
    with Progress(shell) as progress:

        def tick() -> None:
            progress.show(_status(collector, total and min(total, stop), time.monotonic() - began))

        listener, settings = runner.Listener(shell, collector.receive, tick), {"workers": workers, "timeout": timeout}
        if stop:
            run = runner.run_job(shell, crew.scan, value, options, listener, stop=stop, **settings).run
            result.stopped = runner.early_end(run)
        if unfit := collector.unfit:
            where = f" at {unfit.where.place}" if unfit.where else ""
            result.stopped = f"a worker failed before its first sample{where}, with {one_line(unfit.cause)}"
        if result.stopped and not collector.scanned and run.status != "interrupted":
            raise Refusal(f"{expression} could not be scanned: {result.stopped}. %dlrun on its loader shows more.")
        judgement = collector.census.judge()
        result.groups = [*collector.faults.values(), *(Group("odd", *item) for item in judgement.odd.items())]
        doubtful = [group for group in result.groups if group.kind in ("odd", "collate")]
        if subject.collate_fn and doubtful and judgement.usual is not None and not subject.stream:
            pairs = [[judgement.usual, index] for group in doubtful for index in _examples(group)]
            runner.run_job(shell, crew.try_pairs, value, options, listener, pairs=pairs, **settings)
    result.seconds = time.monotonic() - began
    _conclude(result, subject, collector, judgement)
    if total is not None and stop < total and not subject.stream:
        result.stopped = result.stopped or _ENDINGS["limit"]
    result.notes += filter(None, [names.stale_warning(shell, expression)])
    fatal = {index for group in result.groups if group.kind in ("crash", "hang") for index in group.members}
    session.remember_scan(session.Scanned(expression, fatal))
    return result


def _examples(group: Group) -> list[int]:
    """The samples to try among usual ones. One form stands for its like; an error may depend on values."""
    return list(itertools.islice(group.members, _COLLATE_TRIALS if group.kind == "collate" else 1))


def _extent(subject: Subject, name: str, limit: int | None) -> tuple[int | None, int]:
    """How many samples there are, and how many to try."""
    try:
        total = subject.length
    except Exception as error:
        raise Refusal(f"len() of {name} raised {one_line(repr(error))}. Mend its __len__ first.") from None
    if subject.stream:
        return total, limit or max(STREAM_LIMIT, 2 * (total or 0))
    if total is None and limit is None:
        raise Refusal(f"{name} has no __len__. Give it one, or say how many indices to try with --limit N.")
    return total, min(count for count in (total, limit) if count is not None)


def _status(collector: Collector, total: int | None, seconds: float) -> str:
    done, failed = collector.scanned, sum(len(group.members) for group in collector.faults.values())
    left = f", about {wording.duration(seconds * (total - done) / done)} left" if total and 0 < done < total else ""
    return f"Scanning: {done:,}{f' of {total:,}' if total else ''} samples, {failed:,} failed{left}"


def _conclude(result: Scan, subject: Subject, collector: Collector, judgement: Judgement) -> None:
    result.scanned = collector.scanned
    result.stopped = result.stopped or _ENDINGS.get(collector.ending, "")
    result.slowest = [(index, seconds) for seconds, index in collector.slowest]
    result.typical_seconds = statistics.median(collector.typical) if collector.typical else None
    result.non_finite = [Group("non-finite", *item) for item in judgement.non_finite.items()]
    groups, result.groups = sorted(result.groups, key=lambda group: -len(group.members)), []
    excused = []
    for group in groups:
        if excuse := _excuse(group, subject, collector):
            excused.append(f"Not counted as bad, since {excuse}: {group.cause} ({len(group.members):,} of them).")
        else:
            if group.kind == "collate":
                group.members = Indices(index for index in group.members if index not in collector.tolerated)
            result.groups.append(group)
    for group in result.groups + result.non_finite:
        group.file = group.file or origins.resolve(subject.dataset, group.members.first, subject.stream).file
    result.notes += excused[:4]
    if (subject.batch_size or 1) > 1 and not subject.collate_fn:
        if judgement.ragged:
            ragged = ", ".join(f"sample{path}" for path in judgement.ragged[:4])
            result.notes.append(f"{ragged} varies throughout, so it needs a collate_fn that pads or lists it.")
        for path, kind in list(judgement.uncollatable.items())[:2]:
            result.notes.append(f"sample{path} is of type {kind} throughout, which torch's collate cannot batch.")
    if collector.census.unsorted:
        result.notes.append(f"{collector.census.unsorted:,} samples had forms too varied to compare with the rest.")


def _excuse(group: Group, subject: Subject, collector: Collector) -> str:
    if group.kind in ("odd", "collate") and collector.tolerated.issuperset(_examples(group)):
        return "collate_fn batches them with the rest"
    if group.kind == "odd" and (subject.batch_size or 1) == 1:
        return "this loader never puts two samples in one batch"
    if group.kind == "odd" and subject.collate_fn and subject.stream:
        return "collate_fn may even them out"
    return ""
