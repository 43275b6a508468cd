# title = "Cutout paints on the preloaded PIL images themselves, so the holes pile up from epoch to epoch"
# expect = "mutated-dataset"
# mentions = ['\b(signs|picture)\b']

# %% setup
import random
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from torch.utils.data import DataLoader, Dataset

@dataclass
class Sign:
    picture: Image.Image
    label: int

def cutout(picture):
    x, y = random.randrange(20), random.randrange(20)
    ImageDraw.Draw(picture).rectangle((x, y, x + 11, y + 11), fill=0)
    return picture

class RoadSigns(Dataset):
    def __init__(self, steps):
        self.signs = [Sign(Image.new("L", (32, 32), 100 + n), n % 6) for n in range(66)]
        self.steps = steps
    def __len__(self):
        return len(self.signs)
    def __getitem__(self, i):
        picture = self.signs[i].picture
        for step in self.steps:
            picture = step(picture)
        return np.array(picture), self.signs[i].label

def train(dataset):
    loader = DataLoader(dataset, batch_size=11, shuffle=True)
    print("black pixels:", [sum(int((x == 0).sum()) for x, _ in loader) for _ in range(4)])

# %% broken
train(RoadSigns([cutout]))

# %% healthy
train(RoadSigns([lambda picture: picture.convert("L"), cutout]))
