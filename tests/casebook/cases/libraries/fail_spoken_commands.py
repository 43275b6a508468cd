# title = "TrimSilence leaves only a click of one recording, too short for the STFT in LogSpectrogram"
# expect = "sample-error"
# mentions = ['LogSpectrogram', 'TrimSilence']

# %% setup
import os
import wave
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

rng = np.random.default_rng(2)
os.makedirs("commands")
for n in range(32):
    sound = rng.normal(0, 0.002, 16000)
    length = 90 if n == 21 else int(rng.integers(5000, 9000))
    sound[3000:3000 + length] += rng.normal(0, 0.2, length)
    with wave.open(f"commands/{n}.wav", "wb") as f:
        f.setparams((1, 2, 16000, 0, "NONE", ""))
        f.writeframes((sound.clip(-1, 1) * 32767).astype("<i2").tobytes())

class TrimSilence(nn.Module):
    def forward(self, sound):
        loud = (sound.abs() > 0.03).nonzero()[:, 0]
        return sound[loud[0]:loud[-1] + 1]

class PeakNormalise(nn.Module):
    def forward(self, sound):
        return sound / sound.abs().max()

class LogSpectrogram(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(512))

    def forward(self, sound):
        return torch.stft(sound, 512, 160, window=self.window, return_complex=True).abs().log1p()

class FitLength(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.length = length

    def forward(self, x):
        x = x[..., :self.length]
        return nn.functional.pad(x, (0, self.length - x.shape[-1]))

class Commands(Dataset):
    def __init__(self, frontend):
        self.frontend = frontend

    def __len__(self):
        return 32

    def __getitem__(self, n):
        with wave.open(f"commands/{n}.wav") as f:
            pcm = np.frombuffer(f.readframes(f.getnframes()), "<i2")
        return self.frontend(torch.from_numpy(pcm.astype(np.float32) / 32768)), n % 4

# %% broken
frontend = nn.Sequential(TrimSilence(), PeakNormalise(), LogSpectrogram(), FitLength(32))
for features, words in DataLoader(Commands(frontend), batch_size=4, shuffle=True):
    pass

# %% healthy
frontend = nn.Sequential(TrimSilence(), PeakNormalise(), FitLength(5000), LogSpectrogram())
for features, words in DataLoader(Commands(frontend), batch_size=4, shuffle=True):
    pass
