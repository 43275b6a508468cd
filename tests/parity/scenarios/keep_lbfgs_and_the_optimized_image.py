# title = "LBFGS optimizes a bare tensor; its history and a detached preview must stay tied"

# %% setup
import torch
from torch.utils.data import DataLoader

torch.manual_seed(0)
targets = torch.randn(12, 6)
image = torch.zeros(6, requires_grad=True)
preview = image.detach().view(2, 3)
opt = torch.optim.LBFGS([image], lr=0.3, max_iter=3, history_size=4)

def epoch():
    for target in DataLoader(targets, batch_size=4):
        def closure():
            opt.zero_grad()
            loss = ((image - target) ** 4).mean()
            loss.backward()
            return loss
        opt.step(closure)

# %% watched --keep image,opt
epoch()

# %% check
print(preview.round(decimals=4), image.is_leaf, opt.state[image]["n_iter"])
epoch()
print(preview.round(decimals=4), opt.state[image]["n_iter"], len(opt.state[image]["old_dirs"]))
