# title = "Mixup's collate_fn draws from a seeded scipy distribution, so every worker and epoch gets the same weights"
# expect = "repeated-randomness"
# mentions = ['mixup|collate_fn|\bstrength\b']

# %% setup
from functools import partial

import numpy as np
import torch
from scipy import stats
from torch.utils.data import DataLoader, get_worker_info

patches = torch.rand(192, 12, generator=torch.Generator().manual_seed(3))

def mixup(rows, strength):
    x, weight = torch.stack(rows), float(strength.rvs())
    return weight * x + (1 - weight) * x.flip(0), weight

beta = stats.beta(2, 2)
beta.random_state = np.random.RandomState(2024)

def train(**options):
    loader = DataLoader(patches, 16, shuffle=True, num_workers=2, collate_fn=partial(mixup, strength=beta), **options)
    weights = [weight for _ in range(2) for _, weight in loader]
    print(len(set(weights)), "different weights in", len(weights))

# %% broken
train()

# %% healthy
def reseed(worker_id):
    beta.random_state.seed(get_worker_info().seed % 2**32)

train(worker_init_fn=reseed)
