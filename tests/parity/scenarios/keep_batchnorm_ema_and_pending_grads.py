# title = "BatchNorm buffers, an EMA copy, a frozen layer and half-accumulated gradients come back"

# %% setup
import copy
import torch
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
data = torch.randn(40, 3)
model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
ema = copy.deepcopy(model).requires_grad_(False)
pairs = list(zip(ema.state_dict().values(), model.state_dict().values()))
norm, opt = model[1], torch.optim.SGD(model.parameters(), lr=0.1)

def update():
    opt.step()
    opt.zero_grad()
    for slow, fast in pairs:
        slow.copy_(slow.lerp(fast, 0.5) if slow.is_floating_point() else fast)

# %% watched --keep model,ema
model[0].requires_grad_(False)
for n, x in enumerate(DataLoader(data, batch_size=8, num_workers=2), 1):
    model(x).square().mean().backward()
    if n % 2 == 0:
        update()
model.eval()

# %% check
print(norm.training, norm.num_batches_tracked, norm.running_mean.round(decimals=4))
print([(p.requires_grad, p.grad is None) for p in model.parameters()], model[3].weight.grad.round(decimals=4))
update()
print(ema[3].weight.round(decimals=4), ema[1].running_var.round(decimals=4))
