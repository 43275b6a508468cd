# title = "read_volume decompresses a whole scan for each slice that is taken from it"
# expect = "loader-bound"
# mentions = ['read_volume', '(?i)cache|once|mmap|memmap|memory.map|in memory|__init__']

# %% setup
import os
import time
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

rng = np.random.default_rng(1)
os.makedirs("mri")
for n in range(4):
    np.savez_compressed(f"mri/{n}.npz", scan=rng.integers(0, 900, (48, 224, 224), dtype=np.int16))

def read_volume(n):
    with np.load(f"mri/{n}.npz") as archive:
        return archive["scan"]

def z_score(plane):
    plane = plane.astype(np.float32)
    return (plane - plane.mean()) / plane.std()

def train(dataset):
    for planes in DataLoader(dataset, batch_size=12, shuffle=True, num_workers=2):
        time.sleep(0.06)  # the training step

# %% broken
class Slices(Dataset):
    def __len__(self):
        return 4 * 48

    def __getitem__(self, i):
        patient, depth = divmod(i, 48)
        volume = read_volume(patient)
        return torch.from_numpy(z_score(volume[depth]))[None]

train(Slices())

# %% healthy
class Slices(Dataset):
    def __init__(self):
        self.volumes = np.stack([read_volume(n) for n in range(4)])

    def __len__(self):
        return 4 * 48

    def __getitem__(self, i):
        patient, depth = divmod(i, 48)
        return torch.from_numpy(z_score(self.volumes[patient, depth]))[None]

train(Slices())
