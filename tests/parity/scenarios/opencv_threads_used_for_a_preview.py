# title = "A preview has started OpenCV's threads, and the dataset filters and resizes with them again"
# needs = ["cv2"]

# %% setup
from pathlib import Path
import cv2
import numpy as np
from torch.utils.data import DataLoader, Dataset

class Images(Dataset):
    def __len__(self):
        return 6
    def __getitem__(self, i):
        image = np.random.default_rng(i).integers(0, 255, (768, 768, 3), np.uint8)
        image = cv2.GaussianBlur(cv2.resize(image, (1024, 1024)), (9, 9), 2)
        return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)

cv2.setNumThreads(2)
preview = Images()[0]

# %% watched
cv2.setNumThreads(3)
Path("result").write_text(str([x.sum().item() for x in DataLoader(Images(), batch_size=2)]))

# %% check
print(Path("result").read_text())
