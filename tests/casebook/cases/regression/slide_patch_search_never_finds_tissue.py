# title = "Rejection sampling looks for tissue on a slide that has none, and never returns"
# expect = "hang"
# mentions = ['sample_tissue_patch', '\b22\b']
# flags = "--timeout 4"

# %% setup
import itertools

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

slides = np.random.default_rng(4).integers(60, 200, (36, 96, 96), dtype=np.uint8)
slides[22] = 245  # a scan of empty glass

def sample_tissue_patch(slide, size, max_tries):
    for attempt in itertools.count(1):
        y, x = torch.randint(len(slide) - size, (2,)).tolist()
        patch = slide[y:y + size, x:x + size]
        if (patch < 220).mean() > 0.5 or attempt == max_tries:
            return patch

class Bags(Dataset):
    def __init__(self, bag_size=6, max_tries=None):
        self.bag_size, self.max_tries = bag_size, max_tries
    def __len__(self):
        return len(slides)
    def __getitem__(self, i):
        bag = np.stack([sample_tissue_patch(slides[i], 16, self.max_tries) for _ in range(self.bag_size)])
        return torch.from_numpy(bag) / 255, i % 2

# %% broken
bags = sum(1 for bag, label in DataLoader(Bags(), batch_size=None, num_workers=2))

# %% healthy
bags = sum(1 for bag, label in DataLoader(Bags(max_tries=20), batch_size=None, num_workers=2))
