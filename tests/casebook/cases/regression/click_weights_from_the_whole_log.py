# title = "Class-balancing weights are computed on the whole click log but sample from its training part"
# expect = "length-mismatch"
# mentions = ['(?i)sampler', '\b2,?400\b']

# %% setup
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

torch.set_num_threads(1)  # a small model on a shared machine

rng = np.random.default_rng(2)
log = pd.DataFrame({"user": rng.integers(200, size=3000), "ad": rng.integers(90, size=3000),
                    "clicked": (rng.random(3000) < 0.08).astype("float32")})
train_log, valid_log = train_test_split(log, test_size=0.2, random_state=0)

def as_dataset(frame):
    return TensorDataset(*(torch.tensor(frame[column].to_numpy()) for column in frame))

def balance(frame):
    weights = 1 / frame["clicked"].map(frame["clicked"].value_counts())
    return WeightedRandomSampler(weights.tolist(), num_samples=len(frame))

class Factors(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.ads = nn.Embedding(200, 12), nn.Embedding(90, 12)
    def forward(self, user, ad):
        return (self.users(user) * self.ads(ad)).sum(1)

model, criterion = Factors(), nn.BCEWithLogitsLoss()
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)

def train(loader):
    for epoch in range(2):
        for user, ad, clicked in loader:
            optimizer.zero_grad()
            criterion(model(user, ad), clicked).backward()
            optimizer.step()
        with torch.no_grad():
            print(epoch, np.mean([criterion(model(u, a), c).item() for u, a, c in DataLoader(as_dataset(valid_log), 200)]))

# %% broken
train(DataLoader(as_dataset(train_log), batch_size=96, sampler=balance(log)))

# %% healthy
train(DataLoader(as_dataset(train_log), batch_size=96, sampler=balance(train_log)))
