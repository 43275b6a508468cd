# title = "A scene keeps open HDF5 datasets in a dict, and spawned workers cannot be sent them"
# expect = "unpicklable-dataset"
# mentions = ['\bbands\b', 'h5py']

# %% setup
import importlib
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset

torch.set_num_threads(1)  # a small model on a shared machine

rng = np.random.default_rng(7)
with h5py.File("scene.h5", "w") as out:
    for band in ("red", "nir", "swir"):
        out[band] = rng.random((160, 160), dtype=np.float32)

Path("landcover.py").write_text('''
import h5py
import numpy as np

class Scene:
    def __init__(self, path):
        self.path, self.bands = path, None
    def open(self):
        if self.bands is None:
            self.bands = dict(h5py.File(self.path).items())
        return self
    def window(self, top, left):
        return np.stack([band[top:top + 16, left:left + 16] for band in self.open().bands.values()])

class Chips:
    def __init__(self, scene):
        self.scene = scene
    def __len__(self):
        return 100
    def __getitem__(self, i):
        chip = self.scene.window(i // 10 * 16, i % 10 * 16)
        return chip, (chip[0] > chip[1]).astype("int64")
''')
landcover = importlib.import_module("landcover")
segmenter = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 2, 1))
optimizer = torch.optim.SGD(segmenter.parameters(), lr=0.1, momentum=0.9)

def train(scene):
    north = Subset(landcover.Chips(scene), range(80))
    for chip, cover in DataLoader(north, 8, shuffle=True, num_workers=1, multiprocessing_context="spawn"):
        optimizer.zero_grad()
        nn.functional.cross_entropy(segmenter(chip), cover).backward()
        optimizer.step()

# %% broken
train(landcover.Scene("scene.h5").open())

# %% healthy
train(landcover.Scene("scene.h5"))  # the worker opens it on first use
