"""The report as plain text."""

from __future__ import annotations

import re

from dlmagic.record.model import Run
from dlmagic.record.secrets import mask

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _clean(text: str) -> str:
    return _CONTROL.sub("?", mask(text))


def progress_line(run: Run) -> str:
    loaders = ", ".join(f"{loader.name}: {loader.batches} batches" for loader in run.loaders)
    return _clean(f"dlmagic: {run.status}, {run.seconds:.1f} s. {loaders}")


def worker_table(run: Run) -> str:
    return _clean(
        "\n".join(
            f"{loader.name}  worker {worker.id}  {worker.status}  pid {worker.pid}  {worker.samples} samples"
            for loader in run.loaders
            for worker in loader.workers
        )
    )


def render(run: Run, *, with_error: bool = True) -> str:
    parts = [progress_line(run)]
    parts += [f"{f.severity}  {f.code}\n{f.title}\n{f.detail}\nFix: {f.fix}" for f in run.findings]
    if run.error and with_error:
        parts.append(run.error.format())
    parts.append(worker_table(run))
    if run.launch != "kernel":
        parts.append("Names set by the cell stayed in the subprocess; --keep a,b copies them back.")
    return _clean("\n\n".join(part for part in parts if part))
