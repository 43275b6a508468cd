# title = "A kept numpy array stays the memory behind its slices and torch.from_numpy"

# %% setup
import numpy as np
import torch
from torch.utils.data import DataLoader

bank = np.zeros((8, 3), np.float32, order="F")
valid, backwards, as_tensor = bank[6:], bank[::-1, 0], torch.from_numpy(bank)
records = np.zeros(8, [("id", "i8"), ("score", "f4")])
scores = records["score"]

# %% watched --keep bank,records
for ids in DataLoader(range(8), batch_size=4, num_workers=2):
    rows = ids.numpy()
    bank[rows] = rows[:, None] + np.arange(3)
    records["id"][rows], records["score"][rows] = rows, rows / 2

# %% check
print(valid.tolist(), backwards.tolist(), as_tensor.sum(), scores.tolist())
as_tensor[0] = -1
scores[0] = -1
print(bank[0], bank.flags.f_contiguous, records[0])
