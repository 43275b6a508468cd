# title = "A logger keeps a tiny numpy view of each batch, and so the whole batch"
# expect = "retained-batches"
# mentions = ['(?i)clone|copy']

# %% setup
import time

import torch
from torch.utils.data import DataLoader, Dataset

class Radar(Dataset):
    def __len__(self):
        return 280
    def __getitem__(self, i):
        return torch.full((4, 256, 256), float(i))

class Gallery:
    __slots__ = ("pages",)
    def __init__(self):
        self.pages = {}
    def add(self, tag, picture):
        self.pages.setdefault(tag, []).append(picture)

# %% broken
gallery = Gallery()
for frames in DataLoader(Radar(), batch_size=4, num_workers=2):
    gallery.add("input", frames.numpy()[0, 0, ::32, ::32])
    frames.numpy().max()
    time.sleep(0.025)

# %% healthy
gallery = Gallery()
for frames in DataLoader(Radar(), batch_size=4, num_workers=2):
    gallery.add("input", frames.numpy()[0, 0, ::32, ::32].copy())
    frames.numpy().max()
    time.sleep(0.025)
