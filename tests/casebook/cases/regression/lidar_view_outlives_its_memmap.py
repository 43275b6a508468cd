# title = "A sweep's memmap is closed to save descriptors while a view of it is still in use, and the worker segfaults"
# expect = "worker-crash"
# mentions = ['SIGSEGV|[Ss]egmentation', 'voxel_centres|LidarSweeps']

# %% setup
import resource
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
Path("velodyne").mkdir(exist_ok=True)
for i in range(40):
    np.random.default_rng(i).normal(0, 20, (2048, 4)).astype("float32").tofile(f"velodyne/{i:06d}.bin")

def read_sweep(path, materialise):
    scan = np.memmap(path, dtype="float32", mode="r")
    xyz = materialise(scan.reshape(-1, 4)[:, :3])
    scan._mmap.close()
    return xyz

def voxel_centres(xyz, size=0.5):
    return (np.floor(xyz / size) + 0.5) * size

class LidarSweeps(Dataset):
    def __init__(self, materialise):
        self.paths, self.materialise = sorted(Path("velodyne").iterdir()), materialise
    def __len__(self):
        return len(self.paths)
    def __getitem__(self, i):
        return torch.from_numpy(voxel_centres(read_sweep(self.paths[i], self.materialise)))

# %% broken
points = sum(b.shape[0] * b.shape[1] for b in DataLoader(LidarSweeps(np.asarray), batch_size=4, num_workers=2))

# %% healthy
points = sum(b.shape[0] * b.shape[1] for b in DataLoader(LidarSweeps(np.array), batch_size=4, num_workers=2))
