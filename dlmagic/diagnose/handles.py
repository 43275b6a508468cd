"""Files, connections and iterators that workers inherited through fork."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases
from dlmagic.record.faults import innermost_user_frame
from dlmagic.record.incidents import incident_of
from dlmagic.record.model import Finding, Loader, Run, Worker
from dlmagic.record.state import Descriptor

_COPIES = (
    "Each worker has its own copy of the dataset. The copies print the same address ({address}) because fork "
    "copies the whole address space, not because they are one object."
)
_CONNECTION_TROUBLE = re.compile(
    r"lock|malformed|I/O|closed|already open|thread|process|fork|sync|protocol|SSL|reset|lost|gone|reader|slot|pipe",
    re.IGNORECASE,
)


def _inherited(loader: Loader, *kinds: str) -> Iterator[list[tuple[Worker, Descriptor]]]:
    groups: dict[tuple[int, str], list[tuple[Worker, Descriptor]]] = {}
    for worker in loader.workers:
        for entry in worker.fds:
            if entry.inherited and entry.readable and entry.kind in kinds:
                groups.setdefault((entry.fd, entry.target), []).append((worker, entry))
    return iter(groups.values())


def _has_lock(loader: Loader) -> bool:
    return any(holding.kind == "process-lock" for holding in loader.holdings)


def _went_wrong(run: Run, loader: Loader) -> bool:
    return incident_of(run, loader) is not None or any(worker.crash for worker in loader.workers)


def _readers(run: Run, loader: Loader, group: list[tuple[Worker, Descriptor]]) -> list[Worker]:
    """The workers that read through one position, if they or their successors can get in each other's way."""
    entry, failed = group[0][1], _went_wrong(run, loader)
    if not any(each.moved for _, each in group):
        return []
    readers = [worker for worker, each in group if each.used]
    if entry.used is None:  # no Python object shows its use: it must have moved while only workers ran
        seen_by_loop = any(own.fd == entry.fd and own.moved_while_waiting for own in run.process.fds)
        readers = [worker for worker, each in group if each.moved] if seen_by_loop and not entry.writable else []
    if _has_lock(loader) and not entry.buffered and not failed:
        return []
    if len(readers) == 1 and len(loader.workers) > 1 and entry.buffered and loader.stream:
        readers = [worker for worker, each in group if each.used or (each.moved and failed)]
    later_epoch_suffers = loader.pace.starts > 1 and (
        failed or len({e.batches for e in loader.passes if e.end == "exhausted"}) > 1
    )
    return readers if len(readers) > 1 or (readers and (later_epoch_suffers or (failed and len(group) > 1))) else []


def shared_file_offset(run: Run, loader: Loader) -> Iterator[Finding]:
    shared = [
        (group[0][1], readers) for group in _inherited(loader, "file") if (readers := _readers(run, loader, group))
    ]
    if not shared:
        return
    (entry, readers), entries = shared[0], [entry for entry, _ in shared]
    natives = [holding for holding in loader.holdings if holding.kind == "connection"]
    if entry.owner:
        held = phrases.held(loader, entry.owner, entry.holder)
        owner = f"{held}, {wording.a(entry.owner_type)} on descriptor {entry.fd},"
    else:
        guess = (
            f", probably held by {wording.listed(phrases.held(loader, h.path, h.holder) for h in natives)},"
            if natives
            else ""
        )
        owner = f"Descriptor {entry.fd}{guess}"
    files = wording.listed(phrases.file_name(each.target) for each in entries)
    finding = Finding("shared-file-offset", "warning", where=loader.source.fetch_line)
    finding.title = (
        f"{wording.capital(phrases.workers(w.id for w in readers))} read {files} through one shared file position."
    )
    finding.detail = (
        f"{owner} was opened before the workers were forked. {_COPIES.format(address=loader.dataset.address)} But "
        "all copies use one open file, so one worker's seek or read moves the others', and they get the wrong bytes."
    )
    if more := [phrases.path(loader, each.owner) for each in entries[1:] if each.owner]:
        finding.detail += f" The same goes for {wording.listed(more)}."
    finding.evidence = {
        "subject": entry.target,
        "workers": [worker.id for worker in readers],
        "descriptors": [{"fd": each.fd, "target": each.target, "owner": each.owner} for each in entries],
    }
    targets = [each.reopen and each.owner and fixes.in_worker(each.owner) for each in entries]
    lazy = (
        "Or open it on first use and remember os.getpid(), so that a look at one sample in the notebook does no harm."
    )
    if all(targets):
        body = [
            line
            for each, target in zip(entries, targets, strict=True)
            if target
            for line in (target[0], f"{target[1]} = {each.reopen}")
        ]
        yield fixes.offer_init(finding, loader, "Open it again in each worker:", "reopen", body, lazy)
    else:
        finding.fix = f"Keep the path instead of the open file, and open it inside __getitem__ or __iter__. {lazy}"
        yield finding


def _offer_reconnecting(finding: Finding, path: str, kind: str) -> Finding:
    target = fixes.in_worker(path)
    lines = (
        [line for line in (target[0], f"{target[1]} = ...  # a new {kind}") if line]
        if target
        else ["...  # connect here"]
    )
    code = "def connect(worker_id):\n    " + "\n    ".join(lines) + "\n\nDataLoader(..., worker_init_fn=connect)"
    finding.fix = (
        "Give each worker its own connection, and close the first one before the loop if it allows only "
        f"one:{fixes.code(code)}"
    ).rstrip()
    return finding


def shared_connection(run: Run, loader: Loader) -> Iterator[Finding]:
    for group in _inherited(loader, "socket", "pipe"):
        entry, users = group[0][1], [worker.id for worker, each in group if each.used]
        wrong = _went_wrong(run, loader) or loader.waiting > 2
        if (
            not entry.owner
            or not (len(users) > 1 or (users and wrong and len(group) > 1))
            or (_has_lock(loader) and not wrong)
        ):
            continue
        finding = Finding(
            "shared-connection", "warning", evidence={"workers": users, "owner": entry.owner, "fd": entry.fd}
        )
        finding.title = (
            f"{wording.capital(phrases.workers(users))} talk through one {entry.kind}: "
            f"{phrases.held(loader, entry.owner, entry.holder)}."
        )
        finding.detail = (
            f"This {entry.owner_type} ({entry.target}, descriptor {entry.fd}) was connected before the workers were "
            "forked. They all write to it and read from it, so a reply goes to whichever worker reads first."
        )
        yield _offer_reconnecting(finding, entry.owner, entry.owner_type)
        return


def connection_failed(run: Run, loader: Loader) -> Iterator[Finding]:
    """A native client shows no descriptor. The evidence is that its own library raised on an inherited handle."""
    incident = incident_of(run, loader)
    if not incident or not incident.workers or not loader.is_forked:
        return
    error = incident.root
    for holding in loader.holdings:
        library = holding.module.partition(".")[0].lstrip("_")
        raised_by_it = library and error.module.lstrip("_").startswith(library) and library != "builtins"
        if holding.kind == "connection" and raised_by_it and _CONNECTION_TROUBLE.search(error.message):
            finding = Finding(
                "shared-connection", "error", evidence=incident.evidence(owner=holding.path), where=incident.where
            )
            finding.title = (
                f"Workers inherited an open {library} {holding.type}: "
                f"{phrases.held(loader, holding.path, holding.holder)}."
            )
            finding.detail = (
                f"It was opened before the workers were forked, and {library} does not allow that: "
                f"{phrases.workers(incident.ids)} got {phrases.error(error)}{phrases.at(incident.where)}."
            )
            yield _offer_reconnecting(finding, holding.path, holding.type)
            return


def stale_iterator(run: Run, loader: Loader) -> Iterator[Finding]:
    affected = [worker for worker in loader.workers if worker.stray_iterator]
    if not affected or not (error := affected[0].stray_iterator):
        return
    where, who = innermost_user_frame(error.frames), wording.capital(phrases.workers(worker.id for worker in affected))
    finding = Finding(
        "stale-iterator",
        "warning",
        evidence={"workers": [w.id for w in affected]},
        where=where or loader.source.iterated,
    )
    if error.type:
        finding.title = f"{who} inherited another loader's live iterator, and tried to shut its workers down."
        finding.detail = (
            "An earlier iter(loader) was still in memory when these workers were forked, most often as garbage in a "
            f'reference cycle. Their garbage collector finalised it, which prints "{phrases.error(error)}". '
            "It can also "
            "stop the other loader's workers."
        )
        finding.fix = (
            "Drop the old iterator before the next loader starts:"
            + fixes.code("import gc\ngc.collect()  # after del of any name that holds it").rstrip()
        )
    else:
        finding.title = (
            f"{who} called next() on an iterator whose workers belong to the loop's process{phrases.at(where)}."
        )
        finding.detail = (
            "The iterator was made before the fork. Its copies take each other's batches, or wait for ever."
        )
        finding.fix = "Make the inner iterator inside the worker, from a DataLoader with num_workers=0."
    yield finding
