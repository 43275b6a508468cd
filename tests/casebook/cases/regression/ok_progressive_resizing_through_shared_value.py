# title = "The trainer changes the crop size under persistent workers, through a shared value that they do see"

# %% setup
import multiprocessing as mp

import torch
from torch.utils.data import DataLoader, Dataset

class Schedule:
    def __init__(self):
        self.size, self.served = mp.Value("i", 8), mp.Value("q", 0)

class Frames(Dataset):
    def __init__(self, schedule):
        self.schedule = schedule
        self.video = torch.rand(96, 3, 40, 40, generator=torch.Generator().manual_seed(0))
    def __len__(self):
        return len(self.video)
    def __getitem__(self, i):
        size = self.schedule.size.value
        with self.schedule.served.get_lock():
            self.schedule.served.value += 1
        y, x = torch.randint(40 - size, (2,)).tolist()
        return self.video[i, :, y:y + size, x:x + size]

# %% healthy
schedule = Schedule()
loader = DataLoader(Frames(schedule), batch_size=12, shuffle=True, num_workers=2, persistent_workers=True)
for size in (8, 16, 32):
    schedule.size.value = size
    assert {crops.shape[-1] for crops in loader} == {size}
assert schedule.served.value == 3 * 96
