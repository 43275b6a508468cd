# title = "Inline code: cv2.resize drops the single channel axis of the larger frames, and np.transpose then wants three axes"
# expect = "sample-error"
# mentions = ['transpose', 'resize']
# never = ['__len__']
# needs = ["cv2"]

# %% setup
import glob
import os
import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

rng = np.random.default_rng(5)
os.makedirs("thermal")
for n in range(36):
    shape = (120, 160, 1) if n >= 28 else (60, 80, 1)
    np.save(f"thermal/{n:03}.npy", rng.integers(7000, 9000, shape, dtype=np.uint16))
paths = sorted(glob.glob("thermal/*.npy"))

# %% broken
class Thermal(Dataset):
    def __len__(self):
        return len(paths)

    def __getitem__(self, i):
        frame = np.load(paths[i]).astype(np.float32)
        if frame.shape[:2] != (60, 80):
            frame = cv2.resize(frame, (80, 60), interpolation=cv2.INTER_AREA)
        frame = (frame - frame.mean()) / frame.std()
        frame = np.clip(frame, -3, 3)
        frame = np.transpose(frame, (2, 0, 1))
        return torch.from_numpy(frame), i % 2

for frames, occupied in DataLoader(Thermal(), batch_size=4, shuffle=True, num_workers=2):
    pass

# %% healthy
class Thermal(Dataset):
    def __len__(self):
        return len(paths)

    def __getitem__(self, i):
        frame = np.load(paths[i]).astype(np.float32)
        if frame.shape[:2] != (60, 80):
            frame = cv2.resize(frame, (80, 60), interpolation=cv2.INTER_AREA)[..., None]
        frame = (frame - frame.mean()) / frame.std()
        frame = np.clip(frame, -3, 3)
        frame = np.transpose(frame, (2, 0, 1))
        return torch.from_numpy(frame), i % 2

for frames, occupied in DataLoader(Thermal(), batch_size=4, shuffle=True, num_workers=2):
    pass
