# title = "One document's hashed feature was never reduced to the table's size, and scipy's sparse product reads far outside it"
# expect = "worker-crash"
# mentions = ['SIGSEGV|(?i:segmentation)', '\b388\b', '\bproject\b']

# %% setup
import numpy as np
from scipy.sparse import csr_matrix
from torch.utils.data import DataLoader, Dataset

rng = np.random.default_rng(8)
TABLE = rng.normal(size=(4096, 32))
features = rng.integers(0, 4096, (520, 6)).astype(np.int32)
features[388, 2] = 2_013_265_921

def project(columns):
    row = csr_matrix((np.ones(len(columns)), columns, [0, len(columns)]), shape=(1, len(TABLE)))
    return (row @ TABLE)[0]

class Documents(Dataset):
    def __init__(self, features):
        self.features = features
    def __len__(self):
        return len(self.features)
    def __getitem__(self, i):
        return project(self.features[i])

# %% broken
for vectors in DataLoader(Documents(features), batch_size=26, shuffle=True, num_workers=2):
    pass

# %% healthy
for vectors in DataLoader(Documents(features % len(TABLE)), batch_size=26, shuffle=True, num_workers=2):
    pass
