# title = "Product codes get their embedding row on first sight, so each worker numbers them its own way and the notebook learns none"
# expect = "lost-state"
# mentions = ['row_of|catalogue']

# %% setup
import random

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

draw = random.Random(23)
baskets = [[f"SKU-{draw.randrange(900):04}" for _ in range(5)] for _ in range(480)]

class Catalogue:
    def __init__(self):
        self.row_of = {}
    def encode(self, code):
        return self.row_of.setdefault(code, len(self.row_of))

class NextItem(Dataset):
    def __init__(self, baskets, catalogue):
        self.baskets, self.catalogue = baskets, catalogue
    def __len__(self):
        return len(self.baskets)
    def __getitem__(self, i):
        *context, last = map(self.catalogue.encode, self.baskets[i])
        return torch.tensor(context), last

model = nn.Sequential(nn.EmbeddingBag(900, 32), nn.Linear(32, 900))
optimizer = torch.optim.Adam(model.parameters())

def train(catalogue):
    loader = DataLoader(NextItem(baskets, catalogue), batch_size=24, shuffle=True, num_workers=3)
    for epoch in range(2):
        for context, last in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(context), last).backward()
            optimizer.step()
    print(len(catalogue.row_of), "products known")

# %% broken
train(Catalogue())

# %% healthy
complete = Catalogue()
for basket in baskets:
    for code in basket:
        complete.encode(code)
train(complete)
