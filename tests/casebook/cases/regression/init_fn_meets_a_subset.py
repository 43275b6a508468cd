# title = "worker_init_fn calls a method of the dataset, but random_split wrapped it in a Subset"
# expect = "init-error"
# mentions = ['\bSubset\b', '\battach\b']

# %% setup
from functools import partial

import lmdb
import numpy as np
from torch.utils.data import DataLoader, Dataset, get_worker_info, random_split

with lmdb.open("prints.lmdb", map_size=1 << 22) as env, env.begin(write=True) as txn:
    for n in range(140):
        txn.put(b"%d" % n, np.full(10, n, np.float32).tobytes())

class Fingerprints(Dataset):
    env = None
    def attach(self, path):
        self.env = lmdb.open(path, readonly=True, lock=False)
    def __len__(self):
        return 140
    def __getitem__(self, i):
        with self.env.begin() as txn:
            return np.frombuffer(txn.get(b"%d" % i), np.float32).copy()

train, held_out = random_split(Fingerprints(), [112, 28])

# %% broken
def connect(path, worker_id):
    get_worker_info().dataset.attach(path)

for bits in DataLoader(train, batch_size=14, num_workers=2, worker_init_fn=partial(connect, "prints.lmdb")):
    pass

# %% healthy
def connect(path, worker_id):
    target = get_worker_info().dataset
    while True:
        try:
            return target.attach(path)
        except AttributeError:
            target = target.dataset

for bits in DataLoader(train, batch_size=14, num_workers=2, worker_init_fn=partial(connect, "prints.lmdb")):
    pass
