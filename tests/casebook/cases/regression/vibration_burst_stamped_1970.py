# title = "One burst begins before the sensor's clock was set, and resampling it asks for hundreds of terabytes"
# expect = ["out-of-memory", "sample-error"]
# mentions = ['(?i)memory|allocate', 'to_uniform_grid|\b61\b']

# %% setup
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

@dataclass(frozen=True)
class Burst:
    nanoseconds: np.ndarray
    acceleration: np.ndarray
    worn: float

rng = np.random.default_rng(14)
bursts = [Burst(1_700_000_000 * 10**9 + rng.integers(18_000, 23_000, 600).cumsum(), rng.normal(size=600), float(n % 2))
          for n in range(112)]
bursts[61].nanoseconds[0] = 0

def to_uniform_grid(stamps, values):
    elapsed = stamps - stamps[0]
    return np.interp(np.arange(0, elapsed[-1], 20_000), elapsed, values)

class Bearings(Dataset):
    def __init__(self, bursts):
        self.bursts = bursts
    def __len__(self):
        return len(self.bursts)
    def __getitem__(self, i):
        burst = self.bursts[i]
        signal = to_uniform_grid(burst.nanoseconds, burst.acceleration)[:512]
        return np.abs(np.fft.rfft(signal, norm="ortho")).astype("f4"), np.float32(burst.worn)

detector = nn.Sequential(nn.Linear(257, 20), nn.ReLU(), nn.Linear(20, 1), nn.Flatten(0))
optimizer = torch.optim.Adam(detector.parameters())

def train(bursts):
    for spectrum, worn in DataLoader(Bearings(bursts), batch_size=14, shuffle=True, num_workers=1):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(detector(spectrum), worn).backward()
        optimizer.step()

# %% broken
train(bursts)

# %% healthy
train([Burst(b.nanoseconds[b.nanoseconds > 0], b.acceleration[b.nanoseconds > 0], b.worn) for b in bursts])
