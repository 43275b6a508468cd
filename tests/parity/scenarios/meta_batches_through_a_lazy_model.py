# title = "A dry run sends meta tensors through a lazy model to learn its shapes"

# %% setup
from pathlib import Path
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

class Shapes(Dataset):
    def __init__(self):
        self.stem = nn.LazyConv2d(4, 3, device="meta")
        self.unused = nn.LazyLinear(2)
    def __len__(self):
        return 4
    def __getitem__(self, i):
        return self.stem(torch.empty(1, 3, 16, 16, device="meta"))[0].detach(), i

data = Shapes()
model = nn.Sequential(nn.Flatten(), nn.LazyLinear(5, device="meta"))

# %% watched
shapes = [(model(x).shape, x.device.type, y.tolist()) for x, y in DataLoader(data, batch_size=2)]
Path("result").write_text(str((shapes, model[1].weight.shape, data.unused.has_uninitialized_params())))

# %% check
print(Path("result").read_text())
