# title = "One log line matches a pattern, and its re.Match object rides in a dataclass batch"
# expect = "unpicklable-batch"
# mentions = ['Match']
# flags = "--timeout 5"

# %% setup
import re
from dataclasses import dataclass

import torch
from torch.utils.data import DataLoader

lines = [f"request {n} served in {n % 17} ms" for n in range(330)]
lines[271] = "request 271 failed with E4012"
FAILURE = re.compile(r"E\d{4}")

@dataclass
class LogBatch:
    lengths: torch.Tensor
    notes: dict

# %% broken
def gather(rows):
    return LogBatch(torch.tensor([len(row) for row in rows]), {"failures": [FAILURE.search(row) for row in rows]})

for batch in DataLoader(lines, batch_size=30, num_workers=2, collate_fn=gather):
    pass

# %% healthy
def gather(rows):
    notes = {"pattern": FAILURE, "failures": [hit and hit.span() for hit in map(FAILURE.search, rows)]}
    return LogBatch(torch.tensor([len(row) for row in rows]), notes)

for batch in DataLoader(lines, batch_size=30, num_workers=2, collate_fn=gather):
    pass
