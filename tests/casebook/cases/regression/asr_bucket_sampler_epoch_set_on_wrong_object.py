# title = "The trainer looks for set_epoch on loader.sampler, but the shuffling lives in the batch sampler"
# expect = "frozen-shuffle"
# mentions = ['DurationBuckets|set_epoch']

# %% setup
import random

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, Sampler

class Utterances(Dataset):
    frames = [40 + (i * 37) % 160 for i in range(240)]
    def __len__(self):
        return len(self.frames)
    def __getitem__(self, i):
        return f"utt{i:04d}", torch.sin(torch.arange(self.frames[i] * 13.0) * (i + 1)).view(-1, 13)

class DurationBuckets(Sampler):
    def __init__(self, frames, max_frames, seed=17):
        self.seed, self.epoch, self.batches = seed, 0, [[]]
        for i in sorted(range(len(frames)), key=frames.__getitem__):
            if frames[i] * (len(self.batches[-1]) + 1) > max_frames:
                self.batches.append([])
            self.batches[-1].append(i)
    def set_epoch(self, epoch):
        self.epoch = epoch
    def __len__(self):
        return len(self.batches)
    def __iter__(self):
        return iter(random.Random(self.seed + self.epoch).sample(self.batches, len(self.batches)))

def pad(items):
    keys, feats = zip(*items)
    return keys, pad_sequence(feats, batch_first=True), torch.tensor([len(f) for f in feats])

class Brain:
    def __init__(self):
        data = Utterances()
        self.loader = DataLoader(data, batch_sampler=DurationBuckets(data.frames, 1500), collate_fn=pad, num_workers=2)
        self.orders = []
    def on_epoch_start(self, epoch):
        if hasattr(self.loader.sampler, "set_epoch"):
            self.loader.sampler.set_epoch(epoch)
    def fit(self, epochs):
        for epoch in range(epochs):
            self.on_epoch_start(epoch)
            self.orders.append(tuple(keys[0] for keys, feats, lengths in self.loader))

class FixedBrain(Brain):
    def on_epoch_start(self, epoch):
        self.loader.batch_sampler.set_epoch(epoch)

# %% broken
brain = Brain()
brain.fit(3)

# %% healthy
brain = FixedBrain()
brain.fit(3)
