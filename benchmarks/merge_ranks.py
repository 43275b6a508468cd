"""How long `dlmagic show` takes to merge a large job. The target is 1,024 ranks in under 10 s.

    python -m benchmarks.merge_ranks [--ranks 1024] [--workers 4]

One real rank is recorded: a training and a validation loader, three epochs. The others are copies of it with the
indices, seeds and times of their own rank. The broken job has one of each fault that shows only across ranks.
"""

import argparse
import contextlib
import copy
import io
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from dlmagic import watch
from dlmagic.probe.checks.fingerprints import sketch

SAMPLES_A_RANK = 640
TARGET_SECONDS = 10
PLANTED = {"missing-rank", "rank-overlap", "repeated-randomness", "straggler", "uneven-batches"}


class Photos(Dataset):
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return {"image": torch.rand(3, 32, 32), "label": index % 1000}


def record_one_rank(ranks, workers):
    os.environ["WORLD_SIZE"] = str(ranks)
    photos = Photos(ranks * SAMPLES_A_RANK)
    sampler = DistributedSampler(photos, ranks, 0)
    train = DataLoader(photos, batch_size=16, sampler=sampler, num_workers=workers)
    validate = DataLoader(photos, batch_size=32, sampler=sampler, num_workers=workers)
    with contextlib.redirect_stdout(io.StringIO()), watch() as run:
        for epoch in range(3):
            sampler.set_epoch(epoch)
            sum(1 for _ in train)
            with torch.no_grad():
                sum(1 for _ in validate)
    run.findings = []  # those about this machine's speed
    return run


def save_job(template, folder, ranks, broken):
    for rank in range(ranks - broken):
        run = copy.copy(template)
        run.environment = {**template.environment, "rank": rank, "world_size": ranks}
        twin = rank // 2 if broken else rank
        for loader in run.loaders:
            loader.pace.wait_seconds = 30.0 if broken and rank == 5 else 1.0
            for epoch in loader.passes:
                epoch.batches = loader.epoch_length - (broken and rank == 3)
                for share in epoch.shares:
                    first = (0 if broken and rank == 1 else rank) * SAMPLES_A_RANK
                    indices = range(first + share.worker, first + SAMPLES_A_RANK, len(epoch.shares))
                    share.order = list(indices[: len(share.order)])
                    if epoch.number == 1:
                        share.sketch = []
                        sketch(share, indices)
                    for draws in share.draws:
                        draws.stream = f"{twin} {epoch.number} {share.worker}"
        run.save(folder / f"{rank}.json")


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()
    template, slowest = record_one_rank(options.ranks, options.workers), 0.0
    for broken in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            save_job(template, Path(folder), options.ranks, broken)
            size = sum(file.stat().st_size for file in Path(folder).iterdir())
            began, used = time.perf_counter(), processor_seconds()
            shown = subprocess.run([sys.executable, "-m", "dlmagic", "show", folder], capture_output=True, text=True)
            seconds, used = time.perf_counter() - began, processor_seconds() - used
        found = set(re.findall(r"^(?:error|warning)  (\S+)", shown.stdout, re.MULTILINE))
        if shown.returncode != broken or found != (PLANTED if broken else set()):
            sys.exit(f"Not the findings that were planted:\n{shown.stdout}{shown.stderr}")
        print(
            f"{'broken' if broken else 'sound':6} job, {options.ranks:,} ranks, {size / 2**20:.0f} MB: "
            f"{seconds:.1f} s, {used:.1f} s of processor time, {len(found)} kinds of finding"
        )
        slowest = max(slowest, seconds)
    print(f"Target of {TARGET_SECONDS} s {'met' if slowest < TARGET_SECONDS else 'missed'}.")


if __name__ == "__main__":
    main()
