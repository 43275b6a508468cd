# title = "A bucketing sampler plans its batches at random, and its __len__ has to draw a plan too"

# %% setup
import random
from pathlib import Path
from torch.utils.data import DataLoader, Sampler

class Buckets(Sampler):
    def __init__(self):
        self.random = random.Random(0)
    def plan(self):
        order = self.random.sample(range(12), 12)
        return [order[start:start + 4] for start in range(0, 12, 4)]
    def __iter__(self):
        yield from self.plan()
    def __len__(self):
        return len(self.plan())

sampler = Buckets()

# %% watched
seen = []
for workers in (0, 2, 0):
    for x in DataLoader(range(12), batch_sampler=sampler, num_workers=workers):
        seen.append(x.tolist())
Path("result").write_text(str(seen))

# %% check
print(Path("result").read_text())
