# title = "The dataset is importable, but collate_fn is a partial of a notebook function and workers come from forkserver"
# expect = "notebook-definition"
# mentions = ['pad_sentences', 'forkserver']

# %% setup
import importlib
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

torch.set_num_threads(1)  # a small model on a shared machine

Path("tagging").mkdir()
Path("tagging/__init__.py").write_text("")
Path("tagging/corpus.py").write_text('''
import torch

class Treebank(torch.utils.data.Dataset):
    def __len__(self):
        return 120
    def __getitem__(self, i):
        words = torch.randint(1, 400, (4 + i % 11,), generator=torch.Generator().manual_seed(i))
        return words, words % 9
''')
Path("tagging/batching.py").write_text('''
from torch.nn.utils.rnn import pad_sequence

def pad(pairs, ignore):
    words, tags = zip(*pairs)
    return pad_sequence(words, True), pad_sequence(tags, True, ignore)
''')
corpus = importlib.import_module("tagging.corpus")
batching = importlib.import_module("tagging.batching")

tagger = nn.Sequential(nn.Embedding(400, 24, padding_idx=0), nn.Linear(24, 9))
optimizer = torch.optim.Adam(tagger.parameters())

def train(collate):
    loader = DataLoader(corpus.Treebank(), 12, shuffle=True, collate_fn=collate, num_workers=1, multiprocessing_context="forkserver")
    for words, tags in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(tagger(words).transpose(1, 2), tags).backward()
        optimizer.step()

# %% broken
def pad_sentences(pairs, ignore):
    words, tags = zip(*pairs)
    return nn.utils.rnn.pad_sequence(words, True), nn.utils.rnn.pad_sequence(tags, True, ignore)

train(partial(pad_sentences, ignore=-100))

# %% healthy
train(partial(batching.pad, ignore=-100))
