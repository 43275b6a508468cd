# title = "Kept generators go on where the cell left them, also inside the loader and dataset that hold them"

# %% setup
import random
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

class Noisy(Dataset):
    def __init__(self, noise, flips):
        self.noise, self.flips = noise, flips
    def __len__(self):
        return 8
    def __getitem__(self, i):
        return i, int(self.noise.integers(100)), self.flips.randrange(100)

order, noise, flips = torch.Generator().manual_seed(1), np.random.default_rng(2), random.Random(3)
loader = DataLoader(Noisy(noise, flips), batch_size=8, shuffle=True, generator=order)

# %% watched --keep order,noise,flips
for _ in range(2):
    list(loader)

# %% check
print(list(loader))
print(torch.randint(100, (3,), generator=order), noise.integers(100), flips.randrange(100))
