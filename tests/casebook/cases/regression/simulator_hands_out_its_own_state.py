# title = "A rollout stream yields the simulator's state array, which the next step overwrites, so a batch holds one state"
# expect = "aliased-samples"
# mentions = ['\bobservation\b|\bstate\b', '(?i)copy|clone']

# %% setup
from collections import namedtuple

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

torch.set_num_threads(1)  # a small model on a shared machine

Demonstration = namedtuple("Demonstration", "observation force")

class Springs:
    def __init__(self):
        self.state = np.random.normal(size=12).astype("f4")
    def step(self, force):
        self.state[6:] += 0.1 * (force - self.state[:6]) + np.random.normal(0, 0.05, 6)
        self.state[:6] += 0.1 * self.state[6:]
        return self.state

class ExpertRollouts(IterableDataset):
    def __init__(self, make_env):
        self.make_env = make_env
    def __iter__(self):
        env, force = self.make_env(), np.zeros(6, "f4")
        for _ in range(384):
            observation = env.step(force)
            force = -0.4 * observation[6:]
            yield Demonstration(observation, force)

student = nn.Sequential(nn.Linear(12, 40), nn.Tanh(), nn.Linear(40, 6))
optimizer = torch.optim.Adam(student.parameters())

def imitate(make_env):
    for demo in DataLoader(ExpertRollouts(make_env), batch_size=24, num_workers=2):
        optimizer.zero_grad()
        nn.functional.mse_loss(student(demo.observation), demo.force).backward()
        optimizer.step()
    print("spread within the last batch:", demo.observation.std(0).mean().item())

# %% broken
imitate(Springs)

# %% healthy
class SafeSprings(Springs):
    def step(self, force):
        return super().step(force).copy()

imitate(SafeSprings)
