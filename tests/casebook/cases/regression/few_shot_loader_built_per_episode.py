# title = "Each few-shot episode builds its own loader, so the run is spent starting workers"
# expect = "worker-startup"
# mentions = ['\b12\b']

# %% setup
import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

class Characters(Dataset):
    images = torch.rand(40 * 20, 1, 14, 14, generator=torch.Generator().manual_seed(0))
    def __len__(self):
        return len(self.images)
    def __getitem__(self, i):
        return self.images[i], i // 20

def episode_indices(episode, ways=5, shots=4):
    r = np.random.default_rng([7, episode])
    return [int(c * 20 + k) for c in r.choice(40, ways, replace=False) for k in r.choice(20, shots, replace=False)]

def load_codec(worker_id):
    time.sleep(0.2)  # stands for loading an image codec

def adapt(images):
    prototypes = images.view(5, 4, -1)[:, :3].mean(1)
    time.sleep(0.03)  # the inner loop
    return prototypes

characters = Characters()

# %% broken
for episode in range(12):
    task = DataLoader(characters, batch_sampler=[episode_indices(episode)], num_workers=2, worker_init_fn=load_codec)
    for images, classes in task:
        adapt(images)

# %% healthy
tasks = DataLoader(characters, batch_sampler=[episode_indices(e) for e in range(12)], num_workers=2, worker_init_fn=load_codec)
for images, classes in tasks:
    adapt(images)
