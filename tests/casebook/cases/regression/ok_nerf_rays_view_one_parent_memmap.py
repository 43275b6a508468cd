# title = "Ray batches are overlapping read-only views of a memmap opened before the fork, fetched through a sampler of index lists"

# %% setup
import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler

np.save("rays.npy", np.random.default_rng(0).random((4103, 9), dtype="float32"))

class RayStrips(Dataset):
    def __init__(self, path, strip=8):
        self.handle = open(path, "rb")
        np.lib.format.read_magic(self.handle)
        shape, _, dtype = np.lib.format.read_array_header_1_0(self.handle)
        rays = np.memmap(self.handle, dtype, "r", self.handle.tell(), shape)
        self.strips = np.lib.stride_tricks.sliding_window_view(rays, strip, axis=0)
    def __len__(self):
        return len(self.strips)
    def __getitem__(self, indices):
        strips = torch.from_numpy(np.array(self.strips[indices]))
        return {"origins": strips[..., :3, :], "directions": strips[..., 3:6, :], "rgb": strips[..., 6:, :],
                "index": torch.as_tensor(indices)}

# %% healthy
rays, truth = RayStrips("rays.npy"), torch.from_numpy(np.load("rays.npy"))
loader = DataLoader(rays, batch_size=None, sampler=BatchSampler(RandomSampler(rays), 256, drop_last=False), num_workers=2)
for epoch in range(2):
    seen = []
    for batch in loader:
        assert torch.equal(batch["rgb"][..., 0], truth[batch["index"], 6:])
        seen += batch["index"].tolist()
    assert sorted(seen) == list(range(4096))
