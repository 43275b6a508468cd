# title = "A raw video reader decodes into one buffer, so all clips of a batch show the last one"
# expect = "aliased-samples"
# mentions = ['\bframes\b|_scratch']

# %% setup
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset

H, W, T = 18, 24, 8
for cam in (0, 1):
    np.random.default_rng(cam).integers(0, 256, (320, H, W), dtype=np.uint8).tofile(f"cam{cam}.gray")

class Clip(NamedTuple):
    frames: torch.Tensor
    start: int

class RawVideoReader:
    def __init__(self, path):
        self.path, self._scratch = path, bytearray(T * H * W)
    def get_batch(self, start):
        with open(self.path, "rb") as f:
            f.seek(start * H * W)
            f.readinto(self._scratch)
        return np.frombuffer(self._scratch, np.uint8).reshape(T, H, W)

class Clips(Dataset):
    def __init__(self, path, to_tensor):
        self.reader, self.to_tensor = RawVideoReader(path), to_tensor
    def __len__(self):
        return 320 // T
    def __getitem__(self, i):
        return Clip(self.to_tensor(self.reader.get_batch(i * T)).unsqueeze(0), i * T)

def distinct_clips(to_tensor):
    videos = ConcatDataset([Clips(f"cam{cam}.gray", to_tensor) for cam in (0, 1)])
    loader = DataLoader(videos, batch_size=8, shuffle=True, num_workers=2)
    return sum(len(batch.frames.flatten(1).unique(dim=0)) for batch in loader)

# %% broken
n = distinct_clips(torch.as_tensor)

# %% healthy
n = distinct_clips(torch.tensor)
