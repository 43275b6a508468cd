# title = "A reader keeps a memory map open for every smart meter it has seen, until the worker has no descriptor left"
# expect = "fd-exhaustion"
# mentions = ['\b320\b', 'meters|\.npy|\bmapped\b']
# flags = "--timeout 5"

# %% setup
import resource
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

resource.setrlimit(resource.RLIMIT_NOFILE, (320, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
Path("meters").mkdir()
rng = np.random.default_rng(10)
for n in range(800):
    np.save(f"meters/{n:05}.npy", rng.gamma(2, size=192).astype("f4"))

class Households(Dataset):
    def __init__(self, read):
        self.files, self.read = sorted(Path("meters").iterdir()), read
    def __len__(self):
        return len(self.files)
    def __getitem__(self, i):
        load = np.array(self.read(self.files[i])[-72:])
        return load[:48, None], load[48:]

class DayAhead(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(1, 32, batch_first=True), nn.Linear(32, 24)
    def forward(self, past):
        return self.head(self.rnn(past)[1][0])

model = DayAhead()
optimizer = torch.optim.Adam(model.parameters())

def train(read):
    for past, future in DataLoader(Households(read), batch_size=20, shuffle=True, num_workers=2):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(past), future).backward()
        optimizer.step()

# %% broken
class MeterArchive:
    def __init__(self):
        self.mapped = {}
    def __call__(self, path):
        if path not in self.mapped:
            self.mapped[path] = np.load(path, mmap_mode="r")
        return self.mapped[path]

train(MeterArchive())

# %% healthy
train(np.load)
