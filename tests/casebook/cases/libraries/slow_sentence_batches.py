# title = "The collate function pad_batch writes the padded batch and its mask one token at a time"
# expect = "loader-bound"
# mentions = ['pad_batch', '(?i)pad_sequence|vectori[sz]|slic|python loop|whole (row|batch|tensor|array)|at a time']

# %% setup
import time
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

rng = np.random.default_rng(3)
np.savez("articles.npz", ids=rng.integers(1, 30000, (1280, 512)), lengths=rng.integers(200, 512, 1280), topics=rng.integers(0, 4, 1280))

class Articles(Dataset):
    def __init__(self):
        with np.load("articles.npz") as f:
            self.ids, self.lengths, self.topics = f["ids"], f["lengths"], f["topics"]

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, i):
        return torch.tensor(self.ids[i, :self.lengths[i]]), int(self.topics[i])

def train(collate):
    for ids, mask, topics in DataLoader(Articles(), batch_size=64, shuffle=True, collate_fn=collate):
        time.sleep(0.05)  # the training step

# %% broken
def pad_batch(samples):
    longest = max(len(tokens) for tokens, _ in samples)
    ids = torch.zeros(len(samples), longest, dtype=torch.long)
    mask = torch.zeros(len(samples), longest, dtype=torch.bool)
    for row, (tokens, _) in enumerate(samples):
        for column in range(len(tokens)):
            ids[row][column] = tokens[column]
            mask[row][column] = True
    return ids, mask, torch.tensor([topic for _, topic in samples])

train(pad_batch)

# %% healthy
def pad_rows(samples):
    ids = pad_sequence([tokens for tokens, _ in samples], batch_first=True)
    return ids, ids != 0, torch.tensor([topic for _, topic in samples])

train(pad_rows)
