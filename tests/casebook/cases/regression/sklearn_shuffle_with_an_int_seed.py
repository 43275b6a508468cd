# title = "A sampler inside a BatchSampler calls sklearn's shuffle with the same integer seed in every epoch"
# expect = "frozen-shuffle"
# mentions = ['ShuffledRows|(?i:sampler)']

# %% setup
import numpy as np
import torch
from sklearn.utils import shuffle
from torch.utils.data import BatchSampler, DataLoader, Sampler, TensorDataset

wines = TensorDataset(torch.arange(230), torch.linspace(9, 15, 230))

class ShuffledRows(Sampler):
    def __init__(self, count, random_state):
        self.count, self.random_state = count, random_state
    def __len__(self):
        return self.count
    def __iter__(self):
        return iter(shuffle(list(range(self.count)), random_state=self.random_state))

def train(random_state):
    batches = BatchSampler(ShuffledRows(len(wines), random_state), 23, drop_last=False)
    loader = DataLoader(wines, batch_sampler=batches, num_workers=2)
    orders = {tuple(row for rows, _ in loader for row in rows.tolist()) for _ in range(4)}
    print(len(orders), "different orders in 4 epochs")

# %% broken
train(42)

# %% healthy
train(np.random.RandomState(42))
