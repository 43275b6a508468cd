# title = "In a Hugging Face transform, speed_perturb runs after the clip is cut to one second, and changes some lengths again"
# expect = "collate-mismatch"
# mentions = ['speed_perturb', 'from fetch to fetch']
# never = ['Leaving out', 'go on without']
# needs = ["datasets"]

# %% setup
import os
import random
import numpy as np
import torch
from datasets import Dataset
from torch.utils.data import DataLoader

torch.manual_seed(0)
rng = np.random.default_rng(6)
os.makedirs("calls")
for n in range(48):
    np.save(f"calls/{n}.npy", rng.normal(0, 0.1, rng.integers(10000, 20000)).astype(np.float32))
calls = Dataset.from_dict({"path": [f"calls/{n}.npy" for n in range(48)], "species": [n % 4 for n in range(48)]})

def one_second(sound):
    start = random.randint(0, len(sound) - 8000)
    return sound[start:start + 8000]

def speed_perturb(sound):
    if random.random() > 0.25:
        return sound
    times = np.arange(0, len(sound) - 1, random.choice([0.9, 1.1]))
    return np.interp(times, np.arange(len(sound)), sound).astype(np.float32)

def standardise(sound):
    return torch.from_numpy((sound - sound.mean()) / sound.std())

# %% broken
def prepare(rows):
    sounds = [standardise(speed_perturb(one_second(np.load(path)))) for path in rows["path"]]
    return {"input_values": sounds, "labels": rows["species"]}

for batch in DataLoader(calls.with_transform(prepare), batch_size=8, shuffle=True, num_workers=2):
    pass

# %% healthy
def prepare(rows):
    sounds = [standardise(one_second(speed_perturb(np.load(path)))) for path in rows["path"]]
    return {"input_values": sounds, "labels": rows["species"]}

for batch in DataLoader(calls.with_transform(prepare), batch_size=8, shuffle=True, num_workers=2):
    pass
