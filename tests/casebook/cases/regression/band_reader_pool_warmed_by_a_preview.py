# title = "Previewing one scene starts the band reader's thread pool, and forked workers wait on threads that they lack"
# expect = "fork-deadlock"
# mentions = ['\bpool\b|ThreadPoolExecutor', 'read_bands|BandReader']
# flags = "--timeout 4"

# %% setup
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from torch.utils.data import DataLoader, Dataset

BANDS = ["B02", "B03", "B04", "B08"]
for n, band in enumerate(BANDS):
    np.save(f"{band}.npy", np.random.default_rng(n).random((48, 16, 16), dtype="float32"))

def read_window(band, tile):
    time.sleep(0.001)  # object storage
    return np.load(f"{band}.npy")[tile]

class BandReader:
    pool = None
    def executor(self):
        if self.pool is None:
            self.pool = ThreadPoolExecutor(2)
        return self.pool
    def read_bands(self, tile):
        return np.stack(list(self.executor().map(read_window, BANDS, [tile] * len(BANDS))))

class PerProcessBandReader(BandReader):
    pid = None
    def executor(self):
        if self.pid != os.getpid():
            self.pool, self.pid = ThreadPoolExecutor(2), os.getpid()
        return self.pool

class Sentinel2(Dataset):
    def __init__(self, reader):
        self.reader = reader
    def __len__(self):
        return 48
    def __getitem__(self, tile):
        return self.reader.read_bands(tile)

# %% broken
scenes = Sentinel2(BandReader())
print(scenes[0].shape)
total = sum(len(b) for b in DataLoader(scenes, batch_size=8, num_workers=2))

# %% healthy
scenes = Sentinel2(PerProcessBandReader())
print(scenes[0].shape)
total = sum(len(b) for b in DataLoader(scenes, batch_size=8, num_workers=2))
