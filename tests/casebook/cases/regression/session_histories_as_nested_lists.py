# title = "Users' histories are lists of Python ints in a global; reading them makes each worker copy the pages"
# expect = "copy-on-write"
# mentions = ['USER_HISTORY']

# %% setup
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

HISTORY_ARRAY = np.random.default_rng(0).integers(1000, 900_000, (8000, 500), dtype=np.int32)
USER_HISTORY = dict(enumerate(HISTORY_ARRAY.tolist()))

class NextItem(Dataset):
    def __len__(self):
        return 8000
    def history(self, user):
        return np.array([item for item in USER_HISTORY[user] if item != 0])
    def __getitem__(self, user):
        seq = self.history(user)
        return torch.from_numpy(seq[-51:-1].copy()), int(seq[-1])

class NextItemFromArray(NextItem):
    def history(self, user):
        row = HISTORY_ARRAY[user]
        return row[row != 0].astype("int64")

# %% broken
for seq, target in DataLoader(NextItem(), batch_size=100, shuffle=True, num_workers=1):
    pass

# %% healthy
for seq, target in DataLoader(NextItemFromArray(), batch_size=100, shuffle=True, num_workers=1):
    pass
