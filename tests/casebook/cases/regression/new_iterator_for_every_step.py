# title = "A step-based loop calls next(iter(loader)), which starts the workers again for each batch"
# expect = "worker-startup"
# mentions = ['\b22\b']

# %% setup
import time

import torch
from torch.utils.data import DataLoader, TensorDataset

replay = TensorDataset(torch.randn(480, 7), torch.arange(480) % 3)
loader = DataLoader(replay, batch_size=32, shuffle=True, num_workers=2)

def update(states, actions):
    time.sleep(0.004)

# %% broken
for step in range(22):
    update(*next(iter(loader)))

# %% healthy
loader = DataLoader(replay, batch_size=32, shuffle=True, num_workers=2, persistent_workers=True)
batches = iter(loader)
for step in range(40):
    try:
        batch = next(batches)
    except StopIteration:
        batches = iter(loader)
        batch = next(batches)
    update(*batch)
