"""The records of a distributed job, merged into one run, with the faults that no single rank can see."""

from __future__ import annotations

import os
from pathlib import Path

from dlmagic.ranks import folder, merging
from dlmagic.record import model
from dlmagic.record.model import Run


def load(path: str | os.PathLike[str]) -> Run:
    """Open a saved run, or a folder of them as the ranks of one job. Raises RecordError or OSError."""
    if not Path(path).expanduser().is_dir():
        return model.load(path)
    job = folder.read(Path(path).expanduser())
    return merging.merge(job, lambda rank: model.load(job.files[rank]))
