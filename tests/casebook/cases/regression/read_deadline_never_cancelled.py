# title = "A per-sample alarm is never cancelled, and kills the idle worker while the loop saves a checkpoint"
# expect = "worker-killed"
# mentions = ['SIGALRM|(?i:alarm)']

# %% setup
import signal
import time
from contextlib import contextmanager

import numpy as np
from torch.utils.data import DataLoader, Dataset

class Sweeps(Dataset):
    def __init__(self, deadline):
        self.deadline = deadline
    def __len__(self):
        return 200
    def __getitem__(self, i):
        with self.deadline(1):
            return np.sin(np.arange(24, dtype=np.float32) * (i + 1))

def train(loader):
    for step, _ in enumerate(loader):
        if step == 6:
            time.sleep(2)  # saving a checkpoint

# %% broken
@contextmanager
def deadline(seconds):
    signal.alarm(seconds)
    yield

train(DataLoader(Sweeps(deadline), batch_size=5, num_workers=1))

# %% healthy
@contextmanager
def deadline(seconds):
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)

train(DataLoader(Sweeps(deadline), batch_size=5, num_workers=1))
