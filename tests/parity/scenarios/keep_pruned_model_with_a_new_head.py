# title = "The cell prunes a layer, swaps the head and leaves sparse gradients; the kept model trains on"

# %% setup
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.data import DataLoader

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(12, 4, sparse=True), nn.Linear(4, 4), nn.Linear(4, 5))
body = model[1]
opt = torch.optim.SparseAdam(list(model[0].parameters()), lr=0.1)
dense = torch.optim.SGD(body.parameters(), lr=0.1)

def epoch():
    for x in DataLoader(range(12), batch_size=4):
        model.zero_grad()
        model(x).square().mean().backward()
        opt.step()
        dense.step()

# %% watched --keep model,opt
torch.manual_seed(1)
model[2] = nn.Linear(4, 2)
prune.l1_unstructured(body, "weight", 0.5)
epoch()

# %% check
print(model[1] is body, prune.is_pruned(model), model[0].weight.grad.coalesce().indices())
epoch()
prune.remove(body, "weight")
print(model[2], body.weight.detach().round(decimals=4), model[0].weight.detach()[0].round(decimals=4))
