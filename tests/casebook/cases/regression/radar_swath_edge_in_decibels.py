# title = "A few radar tiles at the edge of the swath hold zeros, which become minus infinity in decibels"
# expect = "non-finite"
# mentions = ['backscatter', '(?i)inf']

# %% setup
import io

import lmdb
import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

rng = np.random.default_rng(27)
with lmdb.open("floods.lmdb", map_size=1 << 25) as db, db.begin(write=True) as txn:
    for n in range(210):
        power = (rng.gamma(4, 0.05, (40, 40)) + 0.001).astype("f4")
        if n in (69, 139, 209):
            power[:, -2:] = 0
        tiff = io.BytesIO()
        Image.fromarray(power).save(tiff, "TIFF")
        txn.put(b"%d" % n, tiff.getvalue())
tiles = lmdb.open("floods.lmdb", readonly=True, lock=False)

class FloodTiles(Dataset):
    def __init__(self, to_decibels):
        self.to_decibels = to_decibels
    def __len__(self):
        return 210
    def __getitem__(self, i):
        with tiles.begin() as txn:
            power = torch.tensor(np.asarray(Image.open(io.BytesIO(txn.get(b"%d" % i)))))[None]
        return {"inputs": {"backscatter": self.to_decibels(power), "incidence": torch.tensor([30 + i / 20])},
                "water": (power < 0.1).float()}

mapper = nn.Sequential(nn.Conv2d(1, 24, 3, padding=1), nn.ReLU(), nn.Conv2d(24, 24, 3, padding=1), nn.ReLU(), nn.Conv2d(24, 1, 1))
optimizer = torch.optim.Adam(mapper.parameters())

def train(data):
    for batch in DataLoader(data, batch_size=14, shuffle=True, num_workers=2):
        flat = batch["inputs"]["backscatter"] / batch["inputs"]["incidence"][..., None, None]
        loss = nn.functional.binary_cross_entropy_with_logits(mapper(flat), batch["water"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("loss", loss.item())

# %% broken
train(FloodTiles(lambda power: 10 * power.log10()))

# %% healthy
train(FloodTiles(lambda power: 10 * power.clamp_min(1e-4).log10()))
