# title = "Diffusion validation draws the same noise on every pass on purpose, beside a training loader that draws afresh"

# %% setup
import torch
from torch.utils.data import DataLoader, Dataset, random_split

latents = torch.randn(200, 4, 6, 6, generator=torch.Generator().manual_seed(1))
train_part, val_part = random_split(latents, [160, 40], generator=torch.Generator().manual_seed(42))

class Noised(Dataset):
    def __init__(self, base, fixed):
        self.base, self.fixed = base, fixed
    def __len__(self):
        return len(self.base)
    def __getitem__(self, i):
        g = torch.Generator().manual_seed(10_000 + i) if self.fixed else None
        t, noise = torch.rand((), generator=g), torch.randn(4, 6, 6, generator=g)
        return {"x_t": (1 - t) * self.base[i] + t * noise, "t": t, "noise": noise}

# %% healthy
loaders = {"train": DataLoader(Noised(train_part, False), 16, shuffle=True, num_workers=2, persistent_workers=True),
           "val": DataLoader(Noised(val_part, True), 16, num_workers=2, persistent_workers=True)}
history = {"train": [], "val": []}
for epoch in range(3):
    for phase, loader in loaders.items():
        history[phase].append(sum(b["noise"].sum().item() for b in loader))
assert len(set(history["train"])) == 3 and len(set(history["val"])) == 1
