# title = "Negatives are drawn from an object column of a million strings, whose reference counts copy it into each worker"
# expect = "copy-on-write"
# mentions = ['\b(passages|corpus|text)\b']

# %% setup
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
from torch.utils.data import DataLoader, Dataset

text = pd.Series([f"passage {n:08} " + "lorem ipsum " * 7 for n in range(1_000_000)], dtype=object)

class Negatives(Dataset):
    def __init__(self, passages):
        self.corpus = SimpleNamespace(passages=passages)
    def __len__(self):
        return 960
    def __getitem__(self, i):
        picks = np.random.randint(len(self.corpus.passages), size=100)
        return np.array([int(passage[8:16]) for passage in self.corpus.passages.take(picks)])

def train(dataset):
    for _ in DataLoader(dataset, batch_size=16, num_workers=2):
        time.sleep(0.03)

packed = np.array(text.tolist(), dtype="S101")

# %% broken
train(Negatives(text))

# %% healthy
train(Negatives(packed))
