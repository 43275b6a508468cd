# title = "open_photo decodes twelve-megapixel JPEGs that the next step shrinks to 96 pixels"
# expect = "loader-bound"
# mentions = ['open_photo|imread', '(?i)IMREAD_REDUCED|draft|smaller cop|(resiz|shrink|downsiz|downscal|smaller).{0,80}(once|disk|ahead|beforehand|offline|in advance)|(store|save).{0,60}(small|resized|shrunk)']
# needs = ["albumentations", "cv2"]

# %% setup
import os
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import time
import albumentations as A
import cv2
import numpy as np
from albumentations.pytorch import ToTensorV2
from torch.utils.data import DataLoader, Dataset

rng = np.random.default_rng(4)
os.makedirs("traps")
os.makedirs("traps_small")
for n in range(64):
    photo = cv2.resize(rng.integers(0, 255, (150, 200, 3), dtype=np.uint8), (4000, 3000))
    cv2.imwrite(f"traps/{n}.jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, 85])
    cv2.imwrite(f"traps_small/{n}.jpg", cv2.resize(photo, (128, 96)))
del photo

def open_photo(path):
    return cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)

class Traps(Dataset):
    def __init__(self, folder):
        self.folder = folder
        self.augment = A.Compose([A.Resize(96, 96), A.HorizontalFlip(), A.RandomBrightnessContrast(), A.Normalize(), ToTensorV2()])

    def __len__(self):
        return 64

    def __getitem__(self, n):
        return self.augment(image=open_photo(f"{self.folder}/{n}.jpg"))["image"], n % 4

def train(dataset):
    for photos, animals in DataLoader(dataset, batch_size=4, shuffle=True):
        time.sleep(0.05)  # the training step

# %% broken
train(Traps("traps"))

# %% healthy
train(Traps("traps_small"))
