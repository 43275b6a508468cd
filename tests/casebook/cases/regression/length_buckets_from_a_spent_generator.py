# title = "batch_sampler is a generator, so every epoch after the first has no batches"
# expect = "truncated-epoch"
# mentions = ['(?i)sampler|length_buckets']

# %% setup
import random

import torch
from torch import nn
from torch.utils.data import DataLoader

torch.set_num_threads(1)  # a small model on a shared machine

torch.manual_seed(20)
names = [(torch.randint(1, 28, (3 + n % 9,)), n % 6) for n in range(432)]

def length_buckets(rows, size):
    order = sorted(range(len(rows)), key=lambda i: (len(rows[i][0]), random.random()))
    batches = [order[start:start + size] for start in range(0, len(order), size)]
    random.shuffle(batches)
    yield from batches

class Origin(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters, self.rnn, self.out = nn.Embedding(28, 16), nn.LSTM(16, 32, batch_first=True), nn.Linear(32, 6)
    def forward(self, letters):
        return self.out(self.rnn(self.letters(letters))[0][:, -1])

class OnDevice:
    def __init__(self, loader, device="cpu"):
        self.loader, self.device = loader, device
    def __iter__(self):
        for batch in self.loader:
            yield [part.to(self.device) for part in batch]

model = Origin()
optimizer = torch.optim.Adam(model.parameters())

def train(batches):
    loader = OnDevice(DataLoader(names, batch_sampler=batches))
    for epoch in range(4):
        total = 0.0
        for letters, language in loader:
            loss = nn.functional.cross_entropy(model(letters), language)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total:.2f}")

# %% broken
train(length_buckets(names, 24))

# %% healthy
class LengthBuckets:
    def __iter__(self):
        return length_buckets(names, 24)
    def __len__(self):
        return len(names) // 24

train(LengthBuckets())
