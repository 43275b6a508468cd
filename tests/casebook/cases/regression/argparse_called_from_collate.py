# title = "A collate_fn taken from a script parses the command line on first use, and argparse exits on the kernel's arguments"
# expect = "worker-exit"
# mentions = ['argparse|parse_args|\bsettings\b|unrecognized arguments']

# %% setup
import argparse
from functools import cache

import torch
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser(prog="train")
parser.add_argument("--max-tokens", type=int, default=6)
sentences = [list(range(n, n + 9)) for n in range(75)]

# %% broken
@cache
def settings():
    return parser.parse_args()

def clip(rows):
    return torch.tensor([row[: settings().max_tokens] for row in rows])

for tokens in DataLoader(sentences, batch_size=15, num_workers=2, collate_fn=clip):
    pass

# %% healthy
@cache
def known_settings():
    return parser.parse_known_args()[0]

def clip(rows):
    return torch.tensor([row[: known_settings().max_tokens] for row in rows])

for tokens in DataLoader(sentences, batch_size=15, num_workers=2, collate_fn=clip):
    pass
