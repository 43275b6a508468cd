# title = "A project's seed_everything is reused as worker_init_fn, so each epoch replays the same contrastive crops"
# expect = "repeated-randomness"
# mentions = ['seed_everything|worker_init_fn', 'epoch']

# %% setup
import importlib
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset

Path("ssl_utils.py").write_text('''
import random

import numpy as np
import torch
from PIL import ImageOps

def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)

def seed_worker(worker_id):
    seed = torch.initial_seed() % 2**32
    random.seed(seed)
    np.random.seed(seed)

def augment(image):
    left, top = random.randint(0, 24), random.randint(0, 24)
    image = image.crop((left, top, left + 24, top + 24))
    if random.random() < 0.5:
        image = ImageOps.mirror(image)
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255 * random.uniform(0.6, 1.4)

class TwoCropsTransform:
    def __init__(self, base):
        self.base = base
    def __call__(self, image):
        return [self.base(image), self.base(image)]
''')
importlib.invalidate_caches()
ssl_utils = importlib.import_module("ssl_utils")

class Unlabelled(Dataset):
    def __init__(self, transform):
        self.data = np.random.default_rng(1).integers(0, 256, (160, 48, 48, 3), dtype=np.uint8)
        self.transform = transform
    def __len__(self):
        return len(self.data)
    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.data[index])), index

def pretrain(init):
    loader = DataLoader(Unlabelled(ssl_utils.TwoCropsTransform(ssl_utils.augment)), batch_size=16,
                        num_workers=2, worker_init_fn=init, drop_last=True)
    return [sum((q - k).pow(2).mean().item() for (q, k), _ in loader) for epoch in range(3)]

# %% broken
losses = pretrain(ssl_utils.seed_everything)

# %% healthy
losses = pretrain(ssl_utils.seed_worker)
