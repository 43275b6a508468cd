"""Real records of a job's ranks, made one after another in this process."""

import os
from pathlib import Path
from unittest import mock

from dlmagic import rank_files, watch


def simulate(folder, size, rank_main):
    """Runs `rank_main(rank)` for each rank, and returns the merged run."""
    for rank in range(size):
        with mock.patch.dict(os.environ, WORLD_SIZE=str(size)), watch() as run:
            rank_main(rank)
        run.environment.update(rank=rank, world_size=size)
        run.save(Path(folder, f"{rank}.json"))
    merged = rank_files.load(folder)
    bugs = [finding.detail for finding in merged.findings if finding.code == "internal-error"]
    assert not bugs, bugs[0]
    return merged
