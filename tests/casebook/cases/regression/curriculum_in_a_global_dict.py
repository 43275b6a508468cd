# title = "The loop raises the masking rate in a global dict, which persistent workers copied in the first epoch"
# expect = "stale-state"
# mentions = ['CURRICULUM|mask_rate', 'persistent_workers']

# %% setup
import multiprocessing

import torch
from torch.utils.data import DataLoader, Dataset

CURRICULUM = {"mask_rate": 0.1}
shared_rate = multiprocessing.Value("d", 0.1, lock=False)

def hide(i, rate):
    tokens = torch.arange(1, 41) + i
    tokens[torch.randperm(40)[: round(40 * rate)]] = 0
    return tokens

def masked_share(loader):
    return round(torch.cat([tokens == 0 for tokens in loader]).float().mean().item(), 2)

# %% broken
class Cloze(Dataset):
    def __len__(self):
        return 90
    def __getitem__(self, i):
        return hide(i, CURRICULUM["mask_rate"])

loader = DataLoader(Cloze(), batch_size=9, num_workers=2, persistent_workers=True)
for rate in (0.1, 0.3, 0.5):
    CURRICULUM["mask_rate"] = rate
    print(rate, masked_share(loader))

# %% healthy
class Cloze(Dataset):
    def __len__(self):
        return 90
    def __getitem__(self, i):
        return hide(i, shared_rate.value)

loader = DataLoader(Cloze(), batch_size=9, num_workers=2, persistent_workers=True)
for rate in (0.1, 0.3, 0.5):
    shared_rate.value = rate
    print(rate, masked_share(loader))
