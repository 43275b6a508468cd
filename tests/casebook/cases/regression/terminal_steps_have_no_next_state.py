# title = "Offline Q-learning: the last transition of each episode has None for its next observation"
# expect = "collate-mismatch"
# mentions = ['next_obs', 'None']

# %% setup
from typing import NamedTuple

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

class Outcome(NamedTuple):
    reward: torch.Tensor
    next_obs: torch.Tensor
    done: bool

class Transition(NamedTuple):
    obs: torch.Tensor
    action: int
    outcome: Outcome

torch.manual_seed(4)
episodes = [(torch.randn(n, 6), torch.randint(3, (n,)), torch.rand(n)) for n in (140, 95, 210, 160)]

class Logged(Dataset):
    def __init__(self, episodes, after_the_end):
        self.episodes, self.after_the_end = episodes, after_the_end
        self.steps = [(e, t) for e, episode in enumerate(episodes) for t in range(len(episode[0]))]
    def __len__(self):
        return len(self.steps)
    def __getitem__(self, i):
        e, t = self.steps[i]
        states, actions, rewards = self.episodes[e]
        done = t + 1 == len(states)
        following = self.after_the_end if done else states[t + 1]
        return Transition(states[t], int(actions[t]), Outcome(rewards[t], following, done))

q = nn.Sequential(nn.Linear(6, 48), nn.ReLU(), nn.Linear(48, 3))
optimizer = torch.optim.RMSprop(q.parameters(), lr=1e-3)

def learn(data):
    for step in DataLoader(data, batch_size=32, shuffle=True, num_workers=1):
        with torch.no_grad():
            target = step.outcome.reward + 0.98 * q(step.outcome.next_obs).amax(1) * ~step.outcome.done
        loss = nn.functional.huber_loss(q(step.obs).gather(1, step.action[:, None])[:, 0], target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

# %% broken
learn(Logged(episodes, after_the_end=None))

# %% healthy
learn(Logged(episodes, after_the_end=torch.zeros(6)))
