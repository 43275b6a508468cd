# title = "A helper module memoises every resampled CT volume, so each persistent worker grows by about 160 MB"
# expect = "memory-leak"
# mentions = ['load_volume|lru_cache|functools\.cache']

# %% setup
import importlib
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

Path("luna_io.py").write_text('''
import functools

import numpy as np

def resample(series):
    coarse = np.random.default_rng(series).integers(-1000, 400, (16, 32, 32)).astype("float32")
    return coarse.repeat(2, 0).repeat(4, 1).repeat(4, 2)

@functools.lru_cache(maxsize=None)
def load_volume(series):
    return resample(series)

@functools.lru_cache(maxsize=2)
def load_recent(series):
    return resample(series)
''')
importlib.invalidate_caches()
luna_io = importlib.import_module("luna_io")

class NoduleCandidates(Dataset):
    def __init__(self, get_ct):
        self.get_ct = get_ct
        self.candidates = np.array([(s, 4 + 8 * k, 20 + s % 50, 30 + 25 * k) for s in range(160) for k in range(2)])
    def __len__(self):
        return len(self.candidates)
    def __getitem__(self, ndx):
        series, z, y, x = self.candidates[ndx].tolist()
        return torch.tensor(self.get_ct(series)[z:z + 8, y:y + 16, x:x + 16])[None] / 1000, series

def model(patch):
    time.sleep(0.02)
    return patch.mean().item()

def validate(get_ct):
    loader = DataLoader(NoduleCandidates(get_ct), batch_size=4, num_workers=2, persistent_workers=True)
    return sum(model(patch) for patch, _ in loader)

# %% broken
score = validate(luna_io.load_volume)

# %% healthy
score = validate(luna_io.load_recent)
