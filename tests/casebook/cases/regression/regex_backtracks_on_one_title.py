# title = "A pattern with nested repeats backtracks without end on one product title, holding the GIL"
# expect = "hang"
# mentions = ['\b746\b', '\bis_plain\b']
# flags = "--timeout 5"

# %% setup
import re

import pandas as pd
from torch.utils.data import DataLoader, Dataset

products = pd.DataFrame({"title": [f"steel bolt size {n}" for n in range(1100)]})
products.loc[746, "title"] = "extraordinarily comfortable waterproof mountaineering boots for professionals!"

def is_plain(pattern, title):
    return pattern.fullmatch(title) is not None

class Titles(Dataset):
    def __init__(self, frame, pattern):
        self.titles, self.pattern = frame["title"], re.compile(pattern)
    def __len__(self):
        return len(self.titles)
    def __getitem__(self, i):
        title = self.titles.iat[i]
        return title, is_plain(self.pattern, title)

# %% broken
for titles, plain in DataLoader(Titles(products, r"(\w+\s?)+"), batch_size=50, num_workers=2):
    pass

# %% healthy
for titles, plain in DataLoader(Titles(products, r"(\w++\s?)+"), batch_size=50, num_workers=2):
    pass
