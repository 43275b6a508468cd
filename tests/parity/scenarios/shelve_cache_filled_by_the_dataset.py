# title = "The dataset fills a write-back shelf that an earlier cell opened"
# launch = "kernel"
# refused = ["fork", "fresh"]

# %% setup
import shelve
from torch.utils.data import DataLoader, Dataset

class Cached(Dataset):
    def __init__(self):
        self.cache = shelve.open("cache", writeback=True)
        self.cache["order"] = []
    def __len__(self):
        return 10
    def __getitem__(self, i):
        if str(i) not in self.cache:
            self.cache[str(i)] = i * i
            self.cache["order"].append(i)
        return self.cache[str(i)]

data = Cached()
data[3]

# %% watched
for batch in DataLoader(data, batch_size=5):
    pass

# %% check
data.cache.close()
with shelve.open("cache", "r") as stored:
    print(sorted(stored.items()))
