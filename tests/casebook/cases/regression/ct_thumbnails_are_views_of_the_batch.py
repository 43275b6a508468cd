# title = "Validation keeps one small thumbnail per batch, but each is a view that holds on to the whole batch of volumes"
# expect = ["retained-batches", "memory-leak"]
# mentions = ['clone|(?i:copy)|gallery']

# %% setup
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

class ChestCT(Dataset):
    def __init__(self, first, count):
        self.first, self.count = first, count
        self.phantom = torch.rand(1, 32, 96, 96)
    def __len__(self):
        return self.count
    def __getitem__(self, i):
        return {"volume": self.phantom + (self.first + i) / 400, "nodule": i % 2}

@dataclass
class Finding:
    thumbnail: np.ndarray
    risk: float

net = nn.Sequential(nn.Conv3d(1, 16, 5, 2), nn.ReLU(), nn.Conv3d(16, 8, 3, 2), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(8, 2))
optimizer = torch.optim.Adam(net.parameters())

def train_then_validate(keep):
    for batch in DataLoader(ChestCT(0, 9), batch_size=3, shuffle=True, num_workers=1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(batch["volume"]), batch["nodule"]).backward()
        optimizer.step()
    gallery = []
    with torch.no_grad():
        for batch in DataLoader(ChestCT(9, 180), batch_size=3, num_workers=2):
            risk = net(batch["volume"]).softmax(1)[:, 1]
            gallery.append(Finding(keep(batch["volume"][int(risk.argmax()), 0, 16, ::4, ::4]), float(risk.max())))
    return gallery

# %% broken
gallery = train_then_validate(lambda view: view.numpy())

# %% healthy
gallery = train_then_validate(lambda view: view.numpy().copy())
