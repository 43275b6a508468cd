# title = "to_16k resamples the whole recording, and random_excerpt then keeps one second of it"
# expect = "loader-bound"
# mentions = ['to_16k', '(?i)random_excerpt|(crop|cut|excerpt|slice).{0,40}(first|before)|reorder|swap|cache|ahead of time|precompute']
# needs = ["scipy"]

# %% setup
import os
import random
import time
import numpy as np
import torch
from scipy.io import wavfile
from scipy.signal import resample_poly
from torch.utils.data import DataLoader, Dataset

rng = np.random.default_rng(0)
os.makedirs("podcasts")
for n in range(48):
    wavfile.write(f"podcasts/{n}.wav", 44100, rng.integers(-9000, 9000, 44100 * 40, dtype=np.int16))

def to_16k(sound, rate):
    return resample_poly(sound.astype(np.float64), 16000, rate, window=("kaiser", 8.0)), 16000

def random_excerpt(sound, rate):
    start = random.randrange(len(sound) - rate)
    return sound[start:start + rate], rate

def random_gain(sound, rate):
    return sound * random.uniform(0.7, 1.3) / 32768, rate

class Podcasts(Dataset):
    def __init__(self, effects):
        self.effects = effects

    def __len__(self):
        return 48

    def __getitem__(self, n):
        rate, sound = wavfile.read(f"podcasts/{n}.wav")
        for effect in self.effects:
            sound, rate = effect(sound, rate)
        return torch.tensor(sound, dtype=torch.float32), n % 4

def train(loader):
    for epoch in range(2):
        for sounds, speakers in loader:
            time.sleep(0.06)  # the training step

# %% broken
train(DataLoader(Podcasts([to_16k, random_excerpt, random_gain]), batch_size=6, shuffle=True))

# %% healthy
train(DataLoader(Podcasts([random_excerpt, to_16k, random_gain]), batch_size=6, shuffle=True, num_workers=2, persistent_workers=True))
