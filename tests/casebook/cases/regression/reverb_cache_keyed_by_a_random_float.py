# title = "A reverb envelope is cached by a decay time drawn at random, so the cache never hits and never stops growing"
# expect = "memory-leak"
# mentions = ['room_envelope|(?i:cache)']

# %% setup
import functools
import random

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

SECONDS = np.arange(96_000, dtype=np.float32) / 48_000

@functools.cache
def room_envelope(rt60):
    return np.exp(SECONDS * (-6.9 / rt60))

class Claps(Dataset):
    def __init__(self, draw_rt60):
        self.draw_rt60 = draw_rt60
        self.noise = np.random.default_rng(17).normal(size=(384, 2000)).astype("f4")
    def __len__(self):
        return len(self.noise)
    def __getitem__(self, i):
        rt60 = self.draw_rt60()
        return (self.noise[i] * room_envelope(rt60)[::48])[None], np.float32([rt60])

estimator = nn.Sequential(nn.Conv1d(1, 32, 15, 2), nn.ReLU(), nn.Conv1d(32, 48, 15, 2), nn.ReLU(),
                          nn.AdaptiveAvgPool1d(8), nn.Flatten(), nn.Linear(384, 1))
optimizer = torch.optim.Adam(estimator.parameters())

def train(claps):
    loader = DataLoader(claps, batch_size=16, shuffle=True, num_workers=2, persistent_workers=True)
    for epoch in range(3):
        for audio, rt60 in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(estimator(audio), rt60).backward()
            optimizer.step()

# %% broken
train(Claps(lambda: random.uniform(0.3, 1.2)))

# %% healthy
room_envelope = room_envelope.__wrapped__  # no cache: it is cheap, and no value comes twice
train(Claps(lambda: random.uniform(0.3, 1.2)))
