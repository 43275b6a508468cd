# title = "Each entry keeps a partial over its shard's open TarFile in a slot, and two workers read through it"
# expect = "shared-file-offset"
# mentions = ['birds-\d\.tar']

# %% setup
import io
import os
import tarfile
import time
import zlib
from functools import partial

import numpy as np
from torch.utils.data import ConcatDataset, DataLoader, Dataset

rng = np.random.default_rng(1)
for shard in range(3):
    with tarfile.open(f"birds-{shard}.tar", "w") as out:
        for n in range(300):
            blob = zlib.compress(rng.bytes(int(rng.integers(600, 5000))))
            info = tarfile.TarInfo(f"call{n:04}.z")
            info.size = len(blob)
            out.addfile(info, io.BytesIO(blob))

class Entry:
    __slots__ = ("fetch", "name")
    def __init__(self, name, fetch):
        self.name, self.fetch = name, fetch

class Calls(Dataset):
    def __init__(self, path, reader):
        tar = tarfile.open(path)
        self.entries = tuple(Entry(m.name, partial(reader, tar, m)) for m in tar.getmembers())
    def __len__(self):
        return len(self.entries)
    def __getitem__(self, i):
        time.sleep(0.001)  # stands for decoding
        return np.frombuffer(zlib.decompress(self.entries[i].fetch()), np.uint8)[:600].copy()

# %% broken
def extract(tar, member):
    return tar.extractfile(member).read()

calls = ConcatDataset([Calls(f"birds-{n}.tar", extract) for n in range(3)])
for audio in DataLoader(calls, batch_size=12, num_workers=2):
    pass

# %% healthy
def extract_at(tar, member):
    return os.pread(tar.fileobj.fileno(), member.size, member.offset_data)

calls = ConcatDataset([Calls(f"birds-{n}.tar", extract_at) for n in range(3)])
assert sum(len(audio) for audio in DataLoader(calls, batch_size=12, num_workers=2)) == 900
