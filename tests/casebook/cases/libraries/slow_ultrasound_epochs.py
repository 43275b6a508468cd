# title = "MedianSmoothd gives the same result each epoch, and a plain MONAI Dataset computes it again each time"
# expect = "loader-bound"
# mentions = ['MedianSmooth', '(?i)cache|PersistentDataset|precompute|ahead of time|\bonce\b']
# needs = ["monai"]

# %% setup
import os
import time
import numpy as np
from monai import transforms as M
from monai.data import CacheDataset, DataLoader, Dataset

rng = np.random.default_rng(2)
os.makedirs("echo")
files = []
for n in range(12):
    np.save(f"echo/{n}.npy", rng.gamma(2, 30, (32, 32, 32)).astype(np.float32))
    files.append({"image": f"echo/{n}.npy", "label": n % 2})

steps = M.Compose([
    M.LoadImaged("image"),
    M.EnsureChannelFirstd("image", channel_dim="no_channel"),
    M.MedianSmoothd("image", radius=2),
    M.NormalizeIntensityd("image"),
    M.RandFlipd("image", prob=0.5, spatial_axis=0),
    M.RandShiftIntensityd("image", offsets=0.1, prob=0.5),
])

def train(dataset):
    loader = DataLoader(dataset, batch_size=3, shuffle=True)
    for epoch in range(3):
        for batch in loader:
            time.sleep(0.08)  # the training step

cached = CacheDataset(files, steps, progress=False)

# %% broken
train(Dataset(files, steps))

# %% healthy
train(cached)
