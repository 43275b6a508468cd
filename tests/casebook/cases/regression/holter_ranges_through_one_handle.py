# title = "Each worker seeks to its own third of a Holter recording, through a handle that all three inherited"
# expect = "shared-file-offset"
# mentions = ['holter\.dat']

# %% setup
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

torch.set_num_threads(1)  # a small model on a shared machine

BEAT = np.dtype([("number", "<i4"), ("kind", "<i4"), ("trace", "<f4", 254)])
rng = np.random.default_rng(15)
table = np.zeros(1800, BEAT)
table["number"], table["kind"], table["trace"] = np.arange(1800), rng.integers(4, size=1800), rng.normal(size=(1800, 254))
table.tofile("holter.dat")

def my_share(source):
    info = get_worker_info()
    share = 1800 // info.num_workers
    source.seek(info.id * share * BEAT.itemsize)
    for _ in range(share):
        if not (raw := source.read(BEAT.itemsize)):
            return
        beat = np.frombuffer(raw, BEAT)[0]
        yield {"number": int(beat["number"]), "kind": int(beat["kind"]), "trace": beat["trace"].copy()}

net = nn.Sequential(nn.Linear(254, 64), nn.ReLU(), nn.Linear(64, 4))
optimizer = torch.optim.Adam(net.parameters())

def train(beats):
    numbers = set()
    for batch in DataLoader(beats, batch_size=40, num_workers=3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(batch["trace"]), batch["kind"]).backward()
        optimizer.step()
        numbers.update(batch["number"].tolist())
    print(len(numbers), "beats")

# %% broken
class Beats(IterableDataset):
    def __init__(self, source):
        self.source = source
    def __iter__(self):
        return my_share(self.source)

with open("holter.dat", "rb") as recording:
    train(Beats(recording))

# %% healthy
class BeatsByPath(IterableDataset):
    def __init__(self, path):
        self.path = path
    def __iter__(self):
        with open(self.path, "rb") as source:
            yield from my_share(source)

train(BeatsByPath("holter.dat"))
