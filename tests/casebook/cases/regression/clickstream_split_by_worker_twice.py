# title = "A reader splits its files between workers and a wrapper splits the rows again, so half of the clicks are never seen"
# expect = "truncated-epoch"
# mentions = ['\b1,?200\b', '\b600\b']

# %% setup
import itertools
from collections import namedtuple

import numpy as np
import pandas as pd
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

Click = namedtuple("Click", "row dense clicked")
for day in range(6):
    r = np.random.default_rng(day)
    pd.DataFrame({"row": np.arange(200) + 200 * day, "price": r.random(200), "dwell": r.random(200),
                  "clicked": r.integers(0, 2, 200)}).to_csv(f"day_{day}.csv", index=False)

class ClickLog(IterableDataset):
    def __init__(self, days):
        self.paths = [f"day_{d}.csv" for d in days]
    def __len__(self):
        return 200 * len(self.paths)
    def __iter__(self):
        info = get_worker_info()
        for path in self.paths[info.id::info.num_workers] if info else self.paths:
            yield from pd.read_csv(path).to_dict("records")

class Featurize(IterableDataset):
    def __init__(self, rows, fn, shard=True):
        self.rows, self.fn, self.shard = rows, fn, shard
    def __len__(self):
        return len(self.rows)
    def __iter__(self):
        rows, info = iter(self.rows), get_worker_info()
        if self.shard and info is not None:
            rows = itertools.islice(rows, info.id, None, info.num_workers)
        return map(self.fn, rows)

def to_click(rec):
    return Click(rec["row"], np.log1p([rec["price"], rec["dwell"]]).astype("float32"), rec["clicked"])

# %% broken
rows = []
for batch in DataLoader(Featurize(ClickLog(range(6)), to_click), batch_size=50, num_workers=2):
    rows += batch.row.tolist()

# %% healthy
rows = []
for batch in DataLoader(Featurize(ClickLog(range(6)), to_click, shard=False), batch_size=50, num_workers=2):
    rows += batch.row.tolist()
