# title = "Each sample is one grid cell's time series, but the compressed cube is chunked by day, so every read inflates all of it"
# expect = "loader-bound"
# mentions = ['GridCells|__getitem__']

# %% setup
import h5py
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

with h5py.File("reanalysis.h5", "w") as out:
    cube = np.random.default_rng(28).normal(size=(150, 64, 64)).astype("f4")
    out.create_dataset("t2m", data=cube, chunks=(1, 64, 64), compression="gzip")

class GridCells(Dataset):
    def __init__(self, field):
        self.field = field
    def __len__(self):
        return 144
    def __getitem__(self, i):
        series = torch.tensor(self.field[:, i // 12 * 5, i % 12 * 5])
        return series[:140], series[140:]

forecaster = nn.Sequential(nn.Linear(140, 96), nn.SiLU(), nn.Linear(96, 10))
optimizer = torch.optim.Adam(forecaster.parameters())

def train(field):
    for past, ahead in DataLoader(GridCells(field), batch_size=8, shuffle=True):
        optimizer.zero_grad()
        nn.functional.mse_loss(forecaster(past), ahead).backward()
        optimizer.step()

# %% broken
with h5py.File("reanalysis.h5", rdcc_nbytes=1 << 20) as store:
    train(store["t2m"])

# %% healthy
with h5py.File("reanalysis.h5") as store:
    in_memory = store["t2m"][:]
train(in_memory)
