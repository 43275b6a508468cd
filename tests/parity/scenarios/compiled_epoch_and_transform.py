# title = "A compiled function iterates the loader, whose collate function was compiled in an earlier cell"
# refused = ["fresh"]

# %% setup
from pathlib import Path
import torch
from torch.utils.data import DataLoader

@torch.compile(backend="eager", fullgraph=True)
def normalize(x):
    return (x - x.amin()) * 2

def collate(rows):
    return normalize(torch.stack(rows))

@torch.compile(backend="eager")
def evaluate(loader):
    total = torch.zeros(())
    for x in loader:
        total = total + x.square().sum()
    return total

data = torch.arange(48.0).view(16, 3)
normalize(data[:4].clone())

# %% watched
totals = [evaluate(DataLoader(data, batch_size=4, collate_fn=collate, num_workers=n)) for n in (0, 2)]
Path("result").write_text(str(totals))

# %% check
print(Path("result").read_text())
