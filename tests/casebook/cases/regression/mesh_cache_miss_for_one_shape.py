# title = "One shape is missing from the precomputed cache, and rebuilding it holds up the whole epoch"
# expect = "slow-sample"
# mentions = ['\b141\b']

# %% setup
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

def voxelize(shape_id):
    time.sleep(2.0)  # stands for the external meshing tool
    return np.random.default_rng(shape_id).random((8, 8, 8), dtype="float32")

for folder in ("voxels_v1", "voxels_v2"):
    Path(folder).mkdir(exist_ok=True)
    for i in range(200):
        if (folder, i) != ("voxels_v1", 141):
            np.save(f"{folder}/{i:05d}.npy", np.random.default_rng(i).random((8, 8, 8), dtype="float32"))

def cached_in(folder, compute):
    def load(shape_id):
        try:
            return np.load(f"{folder}/{shape_id:05d}.npy")
        except FileNotFoundError:
            return compute(shape_id)
    return load

class Mapped(Dataset):
    def __init__(self, base, fn):
        self.base, self.fn = base, fn
    def __len__(self):
        return len(self.base)
    def __getitem__(self, i):
        return self.fn(self.base[i])

def one_epoch(folder):
    shapes = Mapped(Mapped(range(200), cached_in(folder, voxelize)), torch.from_numpy)
    for grid in DataLoader(shapes, batch_size=10, shuffle=True, num_workers=2):
        time.sleep(0.02)  # the training step

# %% broken
one_epoch("voxels_v1")

# %% healthy
one_epoch("voxels_v2")
