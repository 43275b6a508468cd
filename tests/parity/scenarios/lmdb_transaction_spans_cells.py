# title = "Features go into an LMDB write transaction that the next cell commits"
# needs = ["lmdb"]
# launch = "kernel"
# refused = ["fork", "fresh"]

# %% setup
import lmdb
from torch.utils.data import DataLoader

env = lmdb.open("features.lmdb", map_size=1 << 24)
txn = env.begin(write=True)
txn.put(b"version", b"1")

# %% watched
for n, x in enumerate(DataLoader(range(32), batch_size=8)):
    txn.put(f"batch{n}".encode(), str(x.sum().item()).encode())

# %% check
txn.commit()
env.close()
with lmdb.open("features.lmdb", readonly=True) as stored, stored.begin() as reading:
    print(list(reading.cursor()))
