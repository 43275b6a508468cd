# title = "One recording starts with digital silence, and its log spectrogram holds minus infinity"
# expect = "non-finite"
# mentions = ['\b83\b', 'log_spec']

# %% setup
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.io import wavfile
from torch.utils.data import DataLoader, Dataset

Path("birds").mkdir(exist_ok=True)
for i in range(120):
    pcm = np.random.default_rng(i).normal(0, 3000, 4000).astype("int16")
    if i == 83:
        pcm[:900] = 0
    wavfile.write(f"birds/XC{7000 + i}.wav", 8000, pcm)

@dataclass
class Example:
    log_spec: torch.Tensor
    species: torch.Tensor

class BirdCalls(Dataset):
    def __init__(self, amin):
        self.files, self.amin = sorted(Path("birds").glob("*.wav")), amin
    def __len__(self):
        return len(self.files)
    def __getitem__(self, i):
        wave = torch.from_numpy(wavfile.read(self.files[i])[1] / 32768).float()
        power = torch.stft(wave, 128, window=torch.hann_window(128), return_complex=True).abs() ** 2
        return Example(10 * power.clamp(min=self.amin).log10(), torch.tensor(i % 7))

def collate(examples):
    return {"log_spec": torch.stack([e.log_spec for e in examples]), "species": torch.stack([e.species for e in examples])}

# %% broken
levels = [b["log_spec"].mean().item() for b in DataLoader(BirdCalls(0.0), 20, True, num_workers=2, collate_fn=collate)]

# %% healthy
levels = [b["log_spec"].mean().item() for b in DataLoader(BirdCalls(1e-10), 20, True, num_workers=2, collate_fn=collate)]
