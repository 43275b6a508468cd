# title = "Samplers yield slices, named tuples, dates, 128-bit ints, boolean masks and dicts"

# %% setup
import uuid
from collections import namedtuple
from pathlib import Path
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

Crop = namedtuple("Crop", "row size")

class Store(Dataset):
    values = torch.arange(10)
    def __getitem__(self, key):
        if isinstance(key, Crop):
            return self.values[key.row:key.row + key.size]
        if isinstance(key, dict):
            return self.values[key["window"]]
        if isinstance(key, np.datetime64):
            return str(key + 1)
        if isinstance(key, int):
            return {"uuid": str(uuid.UUID(int=key)), "raw": key}
        return self.values[key]

keys = [slice(2, 5), Crop(1, 2), np.datetime64("2024-02-28"), 2**127 + 1, torch.arange(10) > 7]
keys += [{"window": slice(None, None, 4)}, np.array([-1, 0]), torch.tensor(3)]

# %% watched
epochs = [list(DataLoader(Store(), batch_size=None, sampler=keys, num_workers=n)) for n in (0, 2)]
Path("result").write_text(str(epochs))

# %% check
print(Path("result").read_text())
