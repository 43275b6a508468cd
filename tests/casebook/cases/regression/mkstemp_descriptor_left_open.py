# title = "A codec round trip removes its temporary file but never closes the descriptor from mkstemp"
# expect = "fd-exhaustion"
# mentions = ['\b600\b', '\.wav|round_trip|mkstemp|(?i:deleted|temporary)']

# %% setup
import os
import resource
import tempfile
import time

import numpy as np
from scipy.io import wavfile
from torch.utils.data import DataLoader, Dataset

resource.setrlimit(resource.RLIMIT_NOFILE, (600, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

def through_codec(path, wave):
    wavfile.write(path, 8000, wave)
    decoded = wavfile.read(path)[1].copy()
    os.remove(path)
    return decoded

class Tones(Dataset):
    def __init__(self, augment):
        self.augment = augment
    def __len__(self):
        return 840
    def __getitem__(self, i):
        return self.augment(np.sin(np.arange(80, dtype=np.float32) * (i + 1) / 900))

# %% broken
def round_trip(wave):
    return through_codec(tempfile.mkstemp(suffix=".wav", dir=".")[1], wave)

for waves in DataLoader(Tones(round_trip), batch_size=12, num_workers=2):
    time.sleep(0.02)

# %% healthy
def round_trip(wave):
    descriptor, path = tempfile.mkstemp(suffix=".wav", dir=".")
    os.close(descriptor)
    return through_codec(path, wave)

speaker_logs = [open(f"speaker{n}.log", "ab") for n in range(330)]
for waves in DataLoader(Tones(round_trip), batch_size=12, num_workers=2):
    time.sleep(0.02)
for log in speaker_logs:
    log.close()
