# title = "Every worker shuffles the list of daily logs its own way before taking its share, so the shares overlap"
# expect = ["duplicate-samples", "truncated-epoch"]
# mentions = ['(?i)worker']

# %% setup
import csv
import gzip
import random
from collections import namedtuple
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

torch.set_num_threads(1)  # a small model on a shared machine

Play = namedtuple("Play", "event listener track seconds")
Path("plays").mkdir()
draw = random.Random(19)
for day in range(16):
    with gzip.open(f"plays/day{day:02}.csv.gz", "wt", newline="") as out:
        csv.writer(out).writerows((day * 75 + n, draw.randrange(300), draw.randrange(500), draw.randrange(240)) for n in range(75))

class Plays(IterableDataset):
    def __init__(self, shuffle):
        self.shuffle = shuffle
    def __iter__(self):
        info = get_worker_info()
        days = sorted(Path("plays").iterdir())
        self.shuffle(days)
        for day in days[info.id::info.num_workers]:
            with gzip.open(day, "rt", newline="") as source:
                for row in csv.reader(source):
                    yield Play(*map(int, row))

towers = nn.ModuleDict({"listener": nn.Embedding(300, 16), "track": nn.Embedding(500, 16)})
optimizer = torch.optim.Adam(towers.parameters())

def train(plays):
    torch.manual_seed(0)
    events = []
    for play in DataLoader(plays, batch_size=50, num_workers=4):
        score = (towers["listener"](play.listener) * towers["track"](play.track)).sum(1)
        optimizer.zero_grad()
        nn.functional.mse_loss(score, play.seconds / 240).backward()
        optimizer.step()
        events += play.event.tolist()
    return events

# %% broken
events = train(Plays(random.shuffle))

# %% healthy
def same_in_every_worker(days):
    info = get_worker_info()
    random.Random(info.seed - info.id).shuffle(days)  # the base seed is common to the workers and new each epoch

events = train(Plays(same_in_every_worker))
