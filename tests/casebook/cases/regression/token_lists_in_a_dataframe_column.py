# title = "A DataFrame column holds each review as a list of strings, and every worker ends up with its own copy"
# expect = "copy-on-write"
# mentions = ['\breviews\b|\btokens\b']

# %% setup
import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

torch.set_num_threads(1)  # a small model on a shared machine

rng = np.random.default_rng(16)
words = [f"word{n}" for n in range(6000)]
vocabulary = {word: n for n, word in enumerate(words)}
reviews = pd.DataFrame({
    "tokens": [" ".join([words[n] for n in rng.integers(6000, size=128).tolist()]).split() for _ in range(22_000)],
    "stars": rng.integers(5, size=22_000),
})

# The same reviews as one flat array.
encoded = np.empty((len(reviews), 128), np.int32)
for row, tokens in enumerate(reviews["tokens"]):
    encoded[row] = [vocabulary[token] for token in tokens]

rater = nn.Sequential(nn.EmbeddingBag(6000, 128), nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 5))
optimizer = torch.optim.Adam(rater.parameters())

def train(data):
    for ids, stars in DataLoader(data, batch_size=200, shuffle=True, num_workers=2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(rater(ids), stars).backward()
        optimizer.step()

# %% broken
class Reviews(Dataset):
    def __init__(self, reviews):
        self.tokens, self.stars = reviews["tokens"].to_numpy(), reviews["stars"].to_numpy()
    def __len__(self):
        return len(self.stars)
    def __getitem__(self, i):
        return np.array([vocabulary[token] for token in self.tokens[i]], np.int32), int(self.stars[i])

train(Reviews(reviews))

# %% healthy
train(TensorDataset(torch.from_numpy(encoded), torch.tensor(reviews["stars"].to_numpy())))
