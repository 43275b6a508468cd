# title = "Research code reads its options with argparse on first use, meets the kernel's command line, and exits"
# expect = "worker-exit"
# mentions = ['get_options|parse_args|argparse']

# %% setup
import importlib
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

torch.set_num_threads(1)  # a small model on a shared machine

Path("vocoder_data.py").write_text('''
import argparse

import torch

def get_options(argv=None):
    parser = argparse.ArgumentParser()
    parser.add_argument("--n_fft", type=int, default=128)
    parser.add_argument("--hop", type=int, default=64)
    return parser.parse_args(argv)

class Spectrograms(torch.utils.data.Dataset):
    def __init__(self, clips, options=None):
        self.clips, self.options = clips, options
    def __len__(self):
        return len(self.clips)
    def __getitem__(self, i):
        options = self.options or get_options()
        window = torch.hann_window(options.n_fft)
        return torch.stft(self.clips[i], options.n_fft, options.hop, window=window, return_complex=True).abs()
''')
vocoder_data = importlib.import_module("vocoder_data")
clips = torch.randn(88, 2048)
bottleneck = nn.Sequential(nn.Conv1d(65, 16, 3, padding=1), nn.ELU(), nn.Conv1d(16, 65, 1))
optimizer = torch.optim.Adam(bottleneck.parameters())

def train(data):
    for magnitude in DataLoader(data, batch_size=8, shuffle=True, num_workers=4):
        optimizer.zero_grad()
        nn.functional.l1_loss(bottleneck(magnitude), magnitude).backward()
        optimizer.step()

# %% broken
train(vocoder_data.Spectrograms(clips))

# %% healthy
train(vocoder_data.Spectrograms(clips, vocoder_data.get_options([])))
