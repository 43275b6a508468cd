# title = "A GAN's helper takes each real batch with next(iter(loader)), which starts four workers for every step"
# expect = "worker-startup"
# mentions = ['\b1[34]\b', 'iter|persistent_workers']

# %% setup
import torch
from torch import nn
from torch.utils.data import DataLoader

torch.set_num_threads(1)  # a small model on a shared machine

torch.manual_seed(29)
price_paths = list(torch.randn(900, 32).mul(0.1).cumsum(1))
forger = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 32))
critic = nn.Sequential(nn.Linear(32, 64), nn.LeakyReLU(), nn.Linear(64, 1))
forger_opt, critic_opt = torch.optim.Adam(forger.parameters()), torch.optim.Adam(critic.parameters())
softplus = nn.functional.softplus

def train(feed):
    for step in range(14):
        real, fake = feed.sample(), forger(torch.randn(30, 8))
        critic_opt.zero_grad()
        (softplus(-critic(real)).mean() + softplus(critic(fake.detach())).mean()).backward()
        critic_opt.step()
        forger_opt.zero_grad()
        softplus(-critic(fake)).mean().backward()
        forger_opt.step()

# %% broken
class RealFeed:
    def __init__(self, loader):
        self.loader = loader
    def sample(self):
        return next(iter(self.loader))

train(RealFeed(DataLoader(price_paths, batch_size=30, shuffle=True, num_workers=4)))

# %% healthy
class RunningFeed:
    def __init__(self, loader):
        self.loader, self.batches = loader, iter(loader)
    def sample(self):
        try:
            return next(self.batches)
        except StopIteration:
            self.batches = iter(self.loader)
            return next(self.batches)

train(RunningFeed(DataLoader(price_paths, batch_size=30, shuffle=True, num_workers=4)))
