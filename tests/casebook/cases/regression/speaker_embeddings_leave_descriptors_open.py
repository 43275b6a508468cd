# title = "A helper takes a descriptor from mkstemp for each utterance and never closes it"
# expect = "fd-exhaustion"
# mentions = ['\.wav\b|through_codec|mkstemp']

# %% setup
import os
import resource
import tempfile
import time

import numpy as np
from scipy.io import wavfile
from torch.utils.data import DataLoader, Dataset

def laptop_limits(worker_id):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))  # as on macOS

def through_codec(wave, close):
    fd, path = tempfile.mkstemp(suffix=".wav", dir=".")
    if close:
        os.close(fd)
    try:
        wavfile.write(path, 8000, (wave * 127 + 128).astype("uint8"))
        return (wavfile.read(path)[1].astype("float32") - 128) / 127
    finally:
        os.remove(path)

class Voices(Dataset):
    def __init__(self, **codec_args):
        self.codec_args = codec_args
    def __len__(self):
        return 720
    def __getitem__(self, i):
        return through_codec(np.sin(np.arange(800) * (0.05 + i / 400)), **self.codec_args), i % 30

def encoder(waves):
    time.sleep(0.07)
    return float(waves.std())

def embed(voices):
    return [encoder(w) for w, _ in DataLoader(voices, batch_size=24, num_workers=2, worker_init_fn=laptop_limits)]

# %% broken
spread = embed(Voices(close=False))

# %% healthy
spread = embed(Voices(close=True))
