# title = "The end-of-sentence id is appended to the stored translation itself, once more in every epoch"
# expect = "mutated-dataset"
# mentions = ['\bpairs\b|\btarget\b']

# %% setup
import random
from dataclasses import dataclass

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

PAD, EOS = 0, 1

@dataclass
class Pair:
    source: list
    target: list

class Bitext(Dataset):
    def __init__(self, finish):
        draw = random.Random(25)
        self.finish = finish
        self.pairs = [Pair(draw.choices(range(2, 80), k=16), draw.choices(range(2, 80), k=4 + n % 7)) for n in range(260)]
    def __len__(self):
        return len(self.pairs)
    def __getitem__(self, i):
        pair = self.pairs[i]
        target = self.finish(pair.target)
        return torch.tensor(pair.source), torch.tensor((target + [PAD] * 16)[:16])

translator = nn.Sequential(nn.Embedding(80, 32), nn.TransformerEncoderLayer(32, 2, 64, batch_first=True), nn.Linear(32, 80))
optimizer = torch.optim.Adam(translator.parameters())

def train(bitext):
    loader = DataLoader(bitext, batch_size=20, shuffle=True)
    for epoch in range(4):
        for source, target in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(translator(source).transpose(1, 2), target, ignore_index=PAD).backward()
            optimizer.step()

# %% broken
def add_eos(ids):
    ids += [EOS]
    return ids

bitext = Bitext(add_eos)
train(bitext)

# %% healthy
bitext = Bitext(lambda ids: [*ids, EOS])
train(bitext)
