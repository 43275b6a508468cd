# title = "The negative sampler bound into collate_fn carries its generator into every worker and every epoch"
# expect = "repeated-randomness"
# mentions = ['\brng\b|PopularityNegatives']

# %% setup
from functools import partial

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset, get_worker_info

N_USERS, N_ITEMS = 300, 2000
source = np.random.default_rng(0)
interactions = TensorDataset(torch.from_numpy(source.integers(N_USERS, size=2048)),
                             torch.from_numpy(source.integers(N_ITEMS, size=2048)))

class PopularityNegatives:
    def __init__(self, items, seed=2020):
        weight = (np.bincount(items, minlength=N_ITEMS) + 1) ** 0.75
        self.p = weight / weight.sum()
        self.rng = np.random.default_rng(seed)
    def __call__(self, n, k):
        return torch.from_numpy(self.rng.choice(N_ITEMS, size=(n, k), p=self.p))

def bpr_collate(pairs, negatives, k):
    users, positives = map(torch.stack, zip(*pairs))
    return users, positives, negatives(len(pairs), k)

def make_loader(**extra):
    negatives = PopularityNegatives(interactions.tensors[1].numpy())
    def reseed(_):
        negatives.rng = np.random.default_rng(get_worker_info().seed)
    return DataLoader(interactions, batch_size=128, shuffle=True, num_workers=2,
                      collate_fn=partial(bpr_collate, negatives=negatives, k=4),
                      worker_init_fn=reseed if extra.get("reseed") else None)

# %% broken
train_dl, drawn = make_loader(), []
for epoch in range(2):
    for users, positives, negatives in train_dl:
        drawn.append(tuple(negatives[0].tolist()))

# %% healthy
train_dl, drawn = make_loader(reseed=True), []
for epoch in range(2):
    for users, positives, negatives in train_dl:
        drawn.append(tuple(negatives[0].tolist()))
