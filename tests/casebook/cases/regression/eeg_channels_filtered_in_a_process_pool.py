# title = "A preprocessing step with n_jobs=2 opens a process pool inside the loader's workers"
# expect = "nested-processes"
# mentions = ['BandPass|n_jobs|ProcessPoolExecutor']

# %% setup
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy import signal
from torch.utils.data import DataLoader, Dataset

class BandPass:
    def __init__(self, low, high, n_jobs):
        self.apply = partial(signal.sosfiltfilt, signal.butter(4, [low, high], "band", fs=128, output="sos"))
        self.n_jobs = n_jobs
    def __call__(self, trial):
        if self.n_jobs == 1:
            return self.apply(trial).astype("float32")
        with ProcessPoolExecutor(self.n_jobs) as pool:
            return np.float32(list(pool.map(self.apply, trial)))

class MotorImagery(Dataset):
    def __init__(self, preprocess):
        self.trials, self.preprocess = np.random.default_rng(9).normal(size=(64, 6, 256)), preprocess
    def __len__(self):
        return len(self.trials)
    def __getitem__(self, i):
        return np.ascontiguousarray(self.preprocess(self.trials[i])), i % 4

class EEGDataModule:
    def __init__(self, n_jobs):
        self.train_set = MotorImagery(BandPass(8, 30, n_jobs))
    def train_dataloader(self):
        return DataLoader(self.train_set, batch_size=16, shuffle=True, num_workers=2)

# %% broken
trials = sum(len(y) for x, y in EEGDataModule(n_jobs=2).train_dataloader())

# %% healthy
trials = sum(len(y) for x, y in EEGDataModule(n_jobs=1).train_dataloader())
