# title = "A batch sampler stores a generator, so every epoch after the first is empty"
# expect = "truncated-epoch"
# mentions = ['(?i)sampler|generator|Buckets']

# %% setup
import random

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Sampler

phrases = [torch.arange(3 + n % 13) + n for n in range(156)]

def by_length(size):
    order = sorted(range(len(phrases)), key=lambda i: (len(phrases[i]), random.random()))
    groups = [order[start : start + size] for start in range(0, len(order), size)]
    yield from random.sample(groups, len(groups))

class Buckets(Sampler):
    def __init__(self, source, count):
        self.source, self.count = source, count
    def __len__(self):
        return self.count
    def __iter__(self):
        yield from self.source() if callable(self.source) else self.source

def train(sampler):
    loader = DataLoader(phrases, batch_sampler=sampler, num_workers=2, collate_fn=pad_sequence)
    print("batches per epoch:", [sum(1 for _ in loader) for _ in range(3)])

# %% broken
train(Buckets(by_length(6), 26))

# %% healthy
train(Buckets(lambda: by_length(6), 26))
