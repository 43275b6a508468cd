# title = "functools.cache keeps a vignette for every random width that it is ever asked for"
# expect = "memory-leak"
# mentions = ['\bvignette\b|(?i:cache)']

# %% setup
import random
import time
from functools import cache, lru_cache

import numpy as np
from torch.utils.data import DataLoader, Dataset

RADIUS = np.hypot(*np.mgrid[-1:1:400j, -1:1:400j]).astype(np.float32)

class Flats(Dataset):
    def __init__(self, shade):
        self.shade = shade
    def __len__(self):
        return 640
    def __getitem__(self, i):
        return self.shade(random.uniform(0.5, 2.0))[::40, ::40] * (i + 1)

def train(dataset):
    for _ in DataLoader(dataset, batch_size=8, num_workers=2):
        time.sleep(0.025)

# %% broken
@cache
def vignette(width):
    return np.exp(-RADIUS / width)

train(Flats(vignette))

# %% healthy
@lru_cache(maxsize=40)
def vignette(width):
    return np.exp(-RADIUS / width)

train(Flats(vignette))
