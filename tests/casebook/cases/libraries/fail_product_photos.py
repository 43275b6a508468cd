# title = "ToDtype makes floats ahead of a JPEG augmentation that is applied at random and takes only uint8"
# expect = "sample-error"
# mentions = ['JPEG', 'ToDtype']
# needs = ["torchvision"]

# %% setup
import os
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, random_split
from torchvision import datasets
from torchvision.transforms import v2

torch.manual_seed(0)
rng = np.random.default_rng(4)
for kind in ("boot", "sandal", "trainer"):
    os.makedirs(f"products/{kind}")
    for n in range(20):
        Image.fromarray(rng.integers(0, 255, (56, 64, 3), dtype=np.uint8)).save(f"products/{kind}/{n}.png")

# %% broken
augment = v2.Compose([
    v2.ToImage(),
    v2.ToDtype(torch.float32, scale=True),
    v2.RandomResizedCrop(32, antialias=True),
    v2.RandomHorizontalFlip(),
    v2.RandomApply([v2.JPEG((40, 90))], p=0.3),
    v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
])
train, held_out = random_split(datasets.ImageFolder("products", augment), [48, 12])
for photos, kinds in DataLoader(train, batch_size=8, shuffle=True, num_workers=2):
    pass

# %% healthy
augment = v2.Compose([
    v2.ToImage(),
    v2.RandomResizedCrop(32, antialias=True),
    v2.RandomHorizontalFlip(),
    v2.RandomApply([v2.JPEG((40, 90))], p=0.3),
    v2.ToDtype(torch.float32, scale=True),
    v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
])
train, held_out = random_split(datasets.ImageFolder("products", augment), [48, 12])
for photos, kinds in DataLoader(train, batch_size=8, shuffle=True, num_workers=2):
    pass
