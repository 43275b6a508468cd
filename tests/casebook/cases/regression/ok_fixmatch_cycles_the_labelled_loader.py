# title = "A small labelled loader is oversampled, restarted and left unfinished beside the unlabelled one, with a bounded shard cache"

# %% setup
from collections import OrderedDict

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Subset, WeightedRandomSampler

for shard in range(10):
    np.save(f"cells_{shard}.npy", np.random.default_rng(shard).random((40, 1, 12, 12), dtype="float32"))

class Cells(Dataset):
    def __init__(self, keep=3):
        self.open_shards, self.keep = OrderedDict(), keep
    def __len__(self):
        return 400
    def __getitem__(self, i):
        shard, row = divmod(i, 40)
        if shard not in self.open_shards:
            self.open_shards[shard] = np.load(f"cells_{shard}.npy")
            if len(self.open_shards) > self.keep:
                self.open_shards.popitem(last=False)
        self.open_shards.move_to_end(shard)
        return torch.tensor(self.open_shards[shard][row]).add_(torch.randn(1, 12, 12), alpha=0.05), int(i % 50 == 0)

def forever(loader):
    while True:
        yield from loader

# %% healthy
ids = list(range(0, 400, 10))
balance = WeightedRandomSampler([4.0 if i % 50 == 0 else 1.0 for i in ids], num_samples=48, replacement=True)
labelled = DataLoader(Subset(Cells(), ids), batch_size=8, sampler=balance, num_workers=1, persistent_workers=True)
unlabelled = DataLoader(Cells(), batch_size=24, shuffle=True, drop_last=True, num_workers=2)
steps = sum(1 for (u, _), (x, y) in zip(unlabelled, forever(labelled)))
assert steps == 16
