# title = "An identity sampler hands out the labels of a split DataFrame, while the dataset looks rows up by position"
# expect = "length-mismatch"
# mentions = ['\b180\b', 'IdentitySampler|sampler']

# %% setup
import random

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import GroupShuffleSplit
from torch.utils.data import DataLoader, Dataset

gallery = pd.DataFrame({"pid": np.arange(240) // 6, "camera": np.arange(240) % 6})
train_rows, _ = next(GroupShuffleSplit(1, test_size=0.25, random_state=0).split(gallery, groups=gallery.pid))
train_df = gallery.iloc[train_rows]

class Pedestrians(Dataset):
    def __init__(self, df):
        self.df = df
    def __len__(self):
        return len(self.df)
    def __getitem__(self, i):
        row = self.df.iloc[i]
        return torch.full((3, 16, 8), row.pid + row.camera / 10), int(row.pid)

class IdentitySampler:
    def __init__(self, df, identities=3):
        self.groups, self.identities = [g.index.tolist() for _, g in df.groupby("pid")], identities
    def __len__(self):
        return len(self.groups) // self.identities
    def __iter__(self):
        groups = random.sample(self.groups, len(self.groups))
        for k in range(len(self)):
            yield sum(groups[k * self.identities:(k + 1) * self.identities], [])

def make_data_loader(df):
    return DataLoader(Pedestrians(df), batch_sampler=IdentitySampler(df), num_workers=2)

# %% broken
seen = sum(len(pids) for crops, pids in make_data_loader(train_df))

# %% healthy
seen = sum(len(pids) for crops, pids in make_data_loader(train_df.reset_index(drop=True)))
