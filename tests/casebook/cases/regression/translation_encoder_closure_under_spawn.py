# title = "An imported dataset holds an encoder made by a factory function, which cannot be pickled for spawned workers"
# expect = "unpicklable-dataset"
# mentions = ['src_field|numericalize', 'make_encoder']

# %% setup
import importlib
from pathlib import Path

from torch.utils.data import DataLoader

Path("nmt_data.py").write_text('''
from dataclasses import dataclass
from functools import partial
from typing import Callable

import torch

VOCAB = {w: i for i, w in enumerate("<unk> the a cat dog sees chases".split())}

def lookup(vocab, tokens):
    return [vocab.get(t, 0) for t in tokens]

def make_encoder(vocab):
    def encode(tokens):
        return lookup(vocab, tokens)
    return encode

def bind_encoder(vocab):
    return partial(lookup, vocab)

@dataclass
class Field:
    numericalize: Callable
    lower: bool = True

class ParallelText(torch.utils.data.Dataset):
    def __init__(self, src_field):
        self.src_field = src_field
        self.lines = [f"{d} {s} {v} {e} {o}" for d in ("The", "A") for s in ("cat", "dog") for v in ("sees", "chases")
                      for e in ("the", "a") for o in ("cat", "dog")]
    def __len__(self):
        return len(self.lines)
    def __getitem__(self, i):
        return torch.tensor(self.src_field.numericalize(self.lines[i].lower().split()))
''')
importlib.invalidate_caches()
nmt_data = importlib.import_module("nmt_data")

def count_tokens(encoder):
    corpus = nmt_data.ParallelText(nmt_data.Field(encoder))
    return sum(b.numel() for b in DataLoader(corpus, batch_size=8, num_workers=1, multiprocessing_context="spawn"))

# %% broken
tokens = count_tokens(nmt_data.make_encoder(nmt_data.VOCAB))

# %% healthy
tokens = count_tokens(nmt_data.bind_encoder(nmt_data.VOCAB))
