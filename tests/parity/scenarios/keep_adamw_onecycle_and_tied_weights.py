# title = "Tied weights, AdamW's groups and moments, and OneCycleLR all go on after --keep"

# %% setup
import torch
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(10, 4), nn.LayerNorm(4), nn.Linear(4, 10, bias=False))
model[2].weight = model[0].weight
groups = [{"params": [model[0].weight]}, {"params": model[1].parameters(), "weight_decay": 0}]
opt = torch.optim.AdamW(groups, amsgrad=True)
schedule = torch.optim.lr_scheduler.OneCycleLR(opt, [0.1, 0.01], total_steps=20)

def epoch():
    for x in DataLoader(torch.arange(20) % 10, batch_size=5, num_workers=2):
        opt.zero_grad()
        nn.functional.cross_entropy(model(x), (x + 1) % 10).backward()
        opt.step()
        schedule.step()

# %% watched --keep schedule,opt,model
epoch()

# %% check
epoch()
print(model[2].weight is model[0].weight, schedule.optimizer is opt, schedule.last_epoch, schedule.get_last_lr())
print(opt.state[model[0].weight]["step"], model[2].weight.detach()[:2].round(decimals=4))
