# title = "In the second part of a ConcatDataset, PasteOnCanvas returns RGBA, and Normalize has three means"
# expect = "sample-error"
# mentions = ['Normalize', 'PasteOnCanvas']
# never = ['__len__']
# needs = ["torchvision"]

# %% setup
import os
import random
import numpy as np
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import datasets, transforms as T

rng = np.random.default_rng(7)
for source, count, side in (("photographed", 20, 64), ("drawn", 6, 32)):
    for kind in ("stop", "give_way"):
        os.makedirs(f"{source}/{kind}")
        for n in range(count):
            Image.fromarray(rng.integers(0, 255, (side, side, 3), dtype=np.uint8)).save(f"{source}/{kind}/{n}.png")

class PasteOnCanvas:
    def __init__(self, side, mode="RGBA"):
        self.side, self.mode = side, mode

    def __call__(self, sign):
        canvas = Image.new(self.mode, (self.side, self.side), tuple(random.randrange(256) for _ in range(3)))
        canvas.paste(sign, (random.randint(0, self.side - sign.width), random.randint(0, self.side - sign.height)))
        return canvas

finish = T.Compose([T.Resize((32, 32)), T.ToTensor(), T.Normalize([0.5, 0.5, 0.5], [0.25, 0.25, 0.25])])
photographed = datasets.ImageFolder("photographed", finish)

# %% broken
drawn = datasets.ImageFolder("drawn", T.Compose([T.RandomRotation(10), PasteOnCanvas(48), finish]))
for signs, kinds in DataLoader(ConcatDataset([photographed, drawn]), batch_size=4, shuffle=True, num_workers=2):
    pass

# %% healthy
drawn = datasets.ImageFolder("drawn", T.Compose([T.RandomRotation(10), PasteOnCanvas(48, "RGB"), finish]))
for signs, kinds in DataLoader(ConcatDataset([photographed, drawn]), batch_size=4, shuffle=True, num_workers=2):
    pass
