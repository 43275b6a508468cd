# title = "The dataset reads each batch through a ThreadPoolExecutor that an earlier cell warmed up"
# launch = "kernel"
# refused = ["fresh"]
# not_in = ["fork"]

# %% setup
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from torch.utils.data import DataLoader, Dataset

for n in range(12):
    Path(f"{n}.txt").write_text(str(n * 3))

class Files(Dataset):
    def __init__(self):
        self.pool = ThreadPoolExecutor(2)
    def __len__(self):
        return 12
    def __getitem__(self, i):
        return int(Path(f"{i}.txt").read_text())
    def __getitems__(self, indices):
        return list(self.pool.map(self.__getitem__, indices, timeout=20))

loader = DataLoader(Files(), batch_size=4)
list(loader)

# %% watched
Path("result").write_text(str(list(loader)))

# %% check
print(Path("result").read_text(), next(iter(loader)))
