# title = "history_of scans the whole table of readings for each sample, to find the rows of one meter"
# expect = "loader-bound"
# mentions = ['history_of', '(?i)group|set_index|\bonce\b|precompute|cache|__init__|to_numpy']

# %% setup
import time
import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, Dataset

rng = np.random.default_rng(5)
meters = [f"M{n:05}" for n in range(320)]
pd.DataFrame({
    "meter": np.tile(meters, 720),
    "hour": np.repeat(np.arange(720), 320),
    "kwh": rng.gamma(2, 0.4, 320 * 720).round(3),
}).to_csv("readings.csv", index=False)
readings = pd.read_csv("readings.csv", dtype={"meter": object})

def scale(series):
    return (series / series.mean()).astype(np.float32)

def split_horizon(series):
    return torch.from_numpy(series[:-24]), torch.from_numpy(series[-24:])

def train(dataset):
    for past, future in DataLoader(dataset, batch_size=16, shuffle=True):
        time.sleep(0.04)  # the training step

# %% broken
class Meters(Dataset):
    def __init__(self, table):
        self.table = table

    def __len__(self):
        return len(meters)

    def history_of(self, meter):
        return self.table[self.table["meter"] == meter].sort_values("hour")["kwh"].to_numpy()

    def __getitem__(self, i):
        return split_horizon(scale(self.history_of(meters[i])))

train(Meters(readings))

# %% healthy
class Meters(Dataset):
    def __init__(self, table):
        self.histories = table.pivot(index="meter", columns="hour", values="kwh").to_numpy()

    def __len__(self):
        return len(self.histories)

    def __getitem__(self, i):
        return split_horizon(scale(self.histories[i]))

train(Meters(readings))
