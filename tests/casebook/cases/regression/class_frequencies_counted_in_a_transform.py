# title = "Pixel counts for the loss weights are gathered on a transform's class attribute, and die with the workers"
# expect = "lost-state"
# mentions = ['pixels_per_class']

# %% setup
from collections import Counter

import h5py
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Subset

with h5py.File("landcover.h5", "w") as f:
    r = np.random.default_rng(5)
    f["bands"] = r.random((150, 4, 16, 16), dtype="float32")
    f["mask"] = r.choice([10, 20, 50, 80], (150, 16, 16), p=[0.6, 0.25, 0.1, 0.05]).astype("uint8")

class RemapLabels:
    codes = np.array([10, 20, 50, 80])
    def __call__(self, sample):
        return {**sample, "mask": np.searchsorted(self.codes, sample["mask"])}

class RemapAndCount(RemapLabels):
    pixels_per_class = Counter()
    def __call__(self, sample):
        sample = super().__call__(sample)
        RemapAndCount.pixels_per_class.update(sample["mask"].ravel().tolist())
        return sample

class Chips(Dataset):
    def __init__(self, path, transforms):
        self.path, self.transforms = path, transforms
    def __len__(self):
        return 150
    def __getitem__(self, i):
        with h5py.File(self.path, "r") as f:
            sample = {"image": f["bands"][i], "mask": f["mask"][i]}
        for t in self.transforms:
            sample = t(sample)
        return sample

def train_split(*transforms):
    return DataLoader(Subset(Chips("landcover.h5", transforms), range(120)), batch_size=12, num_workers=2)

# %% broken
for batch in train_split(RemapAndCount()):
    pass
weights = 1 / torch.tensor([RemapAndCount.pixels_per_class[c] + 1.0 for c in range(4)])

# %% healthy
counts = sum(torch.bincount(batch["mask"].ravel(), minlength=4) for batch in train_split(RemapLabels()))
weights = 1 / (counts + 1.0)
