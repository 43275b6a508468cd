# title = "LongestMaxSize leaves the few panoramas lower than the RandomCrop that comes two steps later"
# expect = "sample-error"
# mentions = ['RandomCrop', 'LongestMaxSize']
# needs = ["albumentations", "cv2"]

# %% setup
import os
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A
import cv2
import numpy as np
from albumentations.pytorch import ToTensorV2
from torch.utils.data import DataLoader, Dataset, get_worker_info

rng = np.random.default_rng(0)
os.makedirs("streets")
for n in range(40):
    h, w = (150, 600) if n in (17, 31) else (240, 320)
    cv2.imwrite(f"streets/{n}.jpg", rng.integers(0, 255, (h, w, 3), dtype=np.uint8))
    cv2.imwrite(f"streets/{n}_mask.png", rng.integers(0, 5, (h, w), dtype=np.uint8))

class Streets(Dataset):
    def __init__(self, augment):
        self.augment = augment

    def __len__(self):
        return 40

    def __getitem__(self, n):
        image = cv2.cvtColor(cv2.imread(f"streets/{n}.jpg"), cv2.COLOR_BGR2RGB)
        mask = cv2.imread(f"streets/{n}_mask.png", cv2.IMREAD_GRAYSCALE)
        out = self.augment(image=image, mask=mask)
        return out["image"], out["mask"].long()

def reseed(worker_id):
    get_worker_info().dataset.augment.set_random_seed(get_worker_info().seed % 2**32)

# %% broken
augment = A.Compose([A.LongestMaxSize(160), A.HorizontalFlip(), A.RandomCrop(96, 96), A.Normalize(), ToTensorV2()])
for images, masks in DataLoader(Streets(augment), batch_size=4, shuffle=True, num_workers=2, worker_init_fn=reseed):
    pass

# %% healthy
augment = A.Compose([A.SmallestMaxSize(120), A.HorizontalFlip(), A.RandomCrop(96, 96), A.Normalize(), ToTensorV2()])
for images, masks in DataLoader(Streets(augment), batch_size=4, shuffle=True, num_workers=2, worker_init_fn=reseed):
    pass
