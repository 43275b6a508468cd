# title = "A simulated sample calls scipy's quad_vec with workers=2, which starts a process pool"
# expect = "nested-processes"
# mentions = ['quad_vec|\bspectrum\b']

# %% setup
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy.integrate import quad_vec
from torch.utils.data import DataLoader, Dataset

def glow(x, temperature):
    return np.exp(-x * np.arange(1, 7) / temperature)

def spectrum(temperature, workers):
    return quad_vec(partial(glow, temperature=temperature), 0, 1, workers=workers)[0]

# %% broken
class Spectra(Dataset):
    def __len__(self):
        return 28
    def __getitem__(self, i):
        return spectrum(1.0 + i, workers=2)

for batch in DataLoader(Spectra(), batch_size=4, num_workers=2):
    pass

# %% healthy
class Spectra(Dataset):
    def __len__(self):
        return 28
    def __getitem__(self, i):
        with ThreadPoolExecutor(2) as pool:
            return spectrum(1.0 + i, workers=pool.map)

for batch in DataLoader(Spectra(), batch_size=4, num_workers=2):
    pass
