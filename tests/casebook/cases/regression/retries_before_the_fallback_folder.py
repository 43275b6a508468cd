# title = "Two files were moved to an archive folder, and a retry decorator backs off before looking there"
# expect = "slow-sample"
# mentions = ['\b(118|305)\b']

# %% setup
import csv
import time
from functools import wraps
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

for folder in ("live", "archive"):
    Path(folder).mkdir()
for n in range(400):
    Path("archive" if n in (118, 305) else "live", f"meter{n}.csv").write_text(f"{n},1.5,2.5\n")

def retry(function):
    @wraps(function)
    def patient(*args):
        for pause in (0.2, 0.4, 0.8):
            try:
                return function(*args)
            except OSError:
                time.sleep(pause)
        return function(*args)
    return patient

def read_row(path):
    with open(path, newline="") as source:
        return torch.tensor([float(cell) for cell in next(csv.reader(source))])

class Meters(Dataset):
    def __init__(self, first_try):
        self.first_try = first_try
    def __len__(self):
        return 400
    def __getitem__(self, i):
        try:
            return self.first_try(f"live/meter{i}.csv")
        except FileNotFoundError:
            return retry(read_row)(f"archive/meter{i}.csv")

# %% broken
for readings in DataLoader(Meters(retry(read_row)), batch_size=10, num_workers=2):
    time.sleep(0.01)

# %% healthy
for readings in DataLoader(Meters(read_row), batch_size=10, num_workers=2):
    time.sleep(0.01)
