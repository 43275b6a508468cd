"""What cannot be sent to a worker, or back from one."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases
from dlmagic.record.faults import Culprit
from dlmagic.record.incidents import incident_of
from dlmagic.record.model import Finding, Loader, Run

_MISSING = re.compile(
    r"attribute '([\w.]+)' on <module '__m(?:p_m)?ain__'|module '__m(?:p_m)?ain__' has no attribute '([\w.]+)'"
)


def _offer_portable(finding: Finding, loader: Loader, paths: list[str], advice: str) -> Finding:
    """dlmagic.portable returns its argument, so it can wrap whatever the loader is given."""
    roots = {re.split(r"[.\[<]", path)[0] for path in paths} or {"dataset"}
    source = loader.source
    functions = {"collate_fn": source.collate_fn, "worker_init_fn": source.worker_init_fn}
    arguments = {
        root: f"dlmagic.portable({fixes.argument(loader, root) or function.name})"
        for root, function in functions.items()
        if root in roots and function
    }
    wrap = (lambda dataset: f"dlmagic.portable({dataset})") if "dataset" in roots else None
    return fixes.offer(finding, loader, advice, "import dlmagic", wrap, "", **arguments)


def notebook_definition(run: Run, loader: Loader) -> Iterator[Finding]:
    method = loader.settings.get("start_method")
    incident = incident_of(run, loader)
    missing = _MISSING.search(incident.error.message) if incident and incident.phase == "start" else None
    if incident and missing:
        name = missing[1] or missing[2]
        definitions = [holding for holding in loader.holdings if holding.kind == "definition"]
        others = [holding.type for holding in definitions if holding.type != name]
        finding = Finding("notebook-definition", "error", evidence=incident.evidence(name=name, start_method=method))
        finding.where = loader.source.created or loader.source.iterated
        finding.title = f"Workers started by {method} cannot import {name}, which is defined in the notebook."
        finding.detail = (
            f"A worker started by {method} is a new interpreter. It gets {name} by name and looks for it in __main__, "
            f"which there is not the notebook, so {phrases.workers(incident.ids)} died with "
            f"{phrases.error(incident.error)}. "
            "Without dlmagic that traceback goes to the server's terminal, and the notebook says only \"exited "
            'unexpectedly" or waits for ever.' + (f" The same goes for {wording.listed(others)}." if others else "")
        )
        advice = (
            f"Move {wording.listed([name, *others])} to a module (a .py file) and import from there, or send the "
            "code along:"
        )
        yield _offer_portable(finding, loader, [holding.path for holding in definitions], advice)
    elif method in ("spawn", "forkserver") and "freeze_support" in run.process.stderr and run.status != "ok":
        yield Finding(
            "notebook-definition",
            "error",
            f"Workers started by {method} import the main script, which starts workers again.",
            "The loop runs at the script's top level, so each new worker runs it too while it is starting, and dies.",
            "Guard the script's entry point:" + fixes.code('if __name__ == "__main__":\n    main()').rstrip(),
            {"start_method": method},
            where=loader.source.iterated,
        )


def _name(loader: Loader, culprit: Culprit) -> str:
    kind = (
        "a lambda"
        if culprit.name.endswith("<lambda>")
        else f"the function {culprit.name}"
        if culprit.type == "function"
        else f"{wording.a(culprit.name)}"
    )
    return f"{phrases.path(loader, culprit.path)} is {kind}" + (f" from {culprit.where.place}" if culprit.where else "")


def unpicklable_dataset(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    if (
        not incident
        or incident.phase != "pickle"
        or incident.error.errno
        or loader.settings.get("start_method") == "fork"
    ):
        return
    if not any(frame.is_in("multiprocessing/reduction.py") for frame in incident.error.frames):
        return
    culprit, method = incident.failure.culprit, loader.settings.get("start_method")
    finding = Finding(
        "unpicklable-dataset", "error", evidence=incident.evidence(path=culprit.path if culprit else None)
    )
    finding.where = (culprit and culprit.where) or loader.source.created
    subject = f"{_name(loader, culprit)}, which" if culprit else f"Something in {loader.dataset.type}"
    finding.title = f"{subject} cannot be pickled for workers started by {method}."
    finding.detail = (
        "Such workers get the dataset, collate_fn and worker_init_fn by pickle, which raised "
        f"{phrases.error(incident.error)}."
    )
    if culprit and (culprit.type in ("function", "type") or "<locals>" in culprit.name):
        finding.fix = (
            "Pickle sends code by name, and a lambda or a local definition has none that can be imported. Use a "
            "function or a class from the top level of a module, with functools.partial for its arguments."
        )
    else:
        attribute = (
            culprit.path.rpartition(".")[2] if culprit and culprit.path.rpartition(".")[2].isidentifier() else "handle"
        )
        lazy = (
            f"self.{attribute} = None  # in __init__\nif self.{attribute} is None:  # in __getitem__\n    "
            f"self.{attribute} = ...  # open it here"
        )
        finding.fix = (
            f"Keep only what is needed to make it, such as a path, and make it in each worker:{fixes.code(lazy)}"
        ).rstrip()
    yield finding


def unpicklable_batch(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    if not incident:
        return
    rebuilding = incident.phase == "receive" and any("loads(" in frame.source for frame in incident.error.frames)
    if incident.phase != "send" and not (rebuilding and not incident.error.is_a("OSError", "EOFError")):
        return
    culprit, collate = incident.failure.culprit, loader.source.collate_fn
    maker = collate or loader.source.fetch
    finding = Finding(
        "unpicklable-batch", "error", where=(culprit and culprit.where) or (maker.where if maker else None)
    )
    finding.evidence = incident.evidence(path=culprit.path if culprit else None)
    if rebuilding:
        finding.title = "A batch from a worker could not be unpickled in the loop's process."
        finding.detail = f"Rebuilding it raised {phrases.error(incident.error)}{phrases.at(incident.where)}."
    else:
        finding.title = (
            f"{_name(loader, culprit) + ', which' if culprit else 'A batch'} cannot be sent from a worker to the loop."
        )
        finding.detail = (
            f"Batches travel by pickle, which raised {phrases.error(incident.error)} in "
            f"{phrases.workers(incident.ids)}. "
            "That happens in a background thread, which prints the error and drops the batch, so the loop waits "
            "for ever."
        )
    cure = {"Tensor": ".detach()", "function": "its result, or a function from a module"}.get(
        culprit.type if culprit else ""
    )
    cure = cure or (
        "list(...) of it" if culprit and re.search("dict_|gen|map|filter|zip|iter", culprit.type) else "plain data"
    )
    finding.fix = (
        f"In {maker.name if maker else 'the dataset'}, return {cure} instead. Tensors, arrays, numbers and strings "
        "travel well, and so do lists and dicts of them."
    )
    yield finding
