# title = "One take in the second of two speech corpora is 24-bit, and the reader assumes 16"
# expect = "sample-error"
# mentions = ['take_037']

# %% setup
import wave
from pathlib import Path

import numpy as np
import torch
from scipy.io import wavfile
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Dataset, random_split

torch.set_num_threads(1)  # a small model on a shared machine

rng = np.random.default_rng(0)
for corpus, count in (("studio", 30), ("phone", 60)):
    Path(corpus).mkdir()
    for n in range(count):
        width = 3 if (corpus, n) == ("phone", 37) else 2
        with wave.open(f"{corpus}/take_{n:03}.wav", "wb") as out:
            out.setparams((1, width, 8000, 0, "NONE", ""))
            out.writeframes(rng.bytes(4001 * width))

class Keywords(Dataset):
    def __init__(self, folder, decode):
        self.takes = sorted(Path(folder).glob("*.wav"))
        self.decode = decode
    def __len__(self):
        return len(self.takes)
    def __getitem__(self, i):
        take = self.takes[i]
        return torch.from_numpy(self.decode(take)[None, :4000]), int(take.stem[-3:]) % 4

net = nn.Sequential(nn.Conv1d(1, 8, 80, 16), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, 4))
optimizer = torch.optim.Adam(net.parameters())

def fit(decode):
    both = ConcatDataset([Keywords("studio", decode), Keywords("phone", decode)])
    train, valid = random_split(both, [72, 18], torch.Generator().manual_seed(3))
    for audio, word in DataLoader(train, batch_size=6, shuffle=True, num_workers=3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(audio), word).backward()
        optimizer.step()
    with torch.no_grad():
        print("right:", sum(int((net(a).argmax(1) == w).sum()) for a, w in DataLoader(valid, batch_size=9)))

# %% broken
def read_pcm(path):
    with wave.open(str(path)) as source:
        raw = source.readframes(source.getnframes())
    return np.frombuffer(raw, "<i2").astype(np.float32) / 32768

fit(read_pcm)

# %% healthy
def read_any_depth(path):
    _, pcm = wavfile.read(path)
    return (pcm / np.iinfo(pcm.dtype).max).astype(np.float32)

fit(read_any_depth)
