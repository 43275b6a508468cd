# title = "A helper module opens the record file at import, and workers seek over each other and return the wrong patients"
# expect = "shared-file-offset"
# mentions = ['holter\.dat']

# %% setup
import importlib
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

np.arange(600, dtype="int16").repeat(500).tofile("holter.dat")
Path("ecg_store.py").write_text('''
import os
import time

import numpy as np

RECORD = 1000
_fh = open("holter.dat", "rb", buffering=0)

def decode(raw):
    return np.frombuffer(raw.ljust(RECORD, bytes(1)), "int16").astype("float32")

def read_record(n):
    _fh.seek(n * RECORD)
    time.sleep(0.0003)  # a network file system
    return decode(_fh.read(RECORD))

def pread_record(n):
    return decode(os.pread(_fh.fileno(), RECORD, n * RECORD))
''')
importlib.invalidate_caches()
ecg_store = importlib.import_module("ecg_store")

class Beats(Dataset):
    def __init__(self, read):
        self.read = read
    def __len__(self):
        return 600
    def __getitems__(self, indices):
        return [(torch.from_numpy(self.read(i)).view(2, 250), i) for i in indices]
    def __getitem__(self, i):
        return self.__getitems__([i])[0]

def matching(read):
    loader = DataLoader(Beats(read), batch_size=30, shuffle=True, num_workers=2)
    return sum(int((leads[:, 0, 0] == patient).sum()) for leads, patient in loader)

# %% broken
right = matching(ecg_store.read_record)

# %% healthy
right = matching(ecg_store.pread_record)
