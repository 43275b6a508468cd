# title = "Each policy-gradient round refills the rollout buffer in place, but persistent workers go on serving the first round"
# expect = "stale-state"
# mentions = ['persistent', 'buffer|actions|rewards|states']

# %% setup
import torch
from torch import nn
from torch.distributions import Categorical
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

class RolloutBuffer:
    def __init__(self, size):
        self.states, self.actions, self.rewards = torch.zeros(size, 4), torch.zeros(size, dtype=torch.long), torch.zeros(size)
    @torch.no_grad()
    def collect(self, policy):
        self.states.normal_()
        self.actions.copy_(Categorical(logits=policy(self.states)).sample())
        self.rewards.copy_(self.actions == self.states.argmax(1))

class Experience(Dataset):
    def __init__(self, buffer):
        self.buffer = buffer
    def __len__(self):
        return len(self.buffer.rewards)
    def __getitem__(self, i):
        return self.buffer.states[i], self.buffer.actions[i], self.buffer.rewards[i]

policy = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 4))
optimizer = torch.optim.Adam(policy.parameters(), lr=3e-3)

def improve(buffer):
    loader = DataLoader(Experience(buffer), batch_size=64, shuffle=True, num_workers=2, persistent_workers=True)
    for _ in range(4):
        buffer.collect(policy)
        trained_on = 0.0
        for state, action, reward in loader:
            optimizer.zero_grad()
            (Categorical(logits=policy(state)).log_prob(action) * (reward.mean() - reward)).mean().backward()
            optimizer.step()
            trained_on += reward.sum().item()
    print("reward collected", buffer.rewards.sum().item(), "and trained on", trained_on)

# %% broken
improve(RolloutBuffer(640))

# %% healthy
shared = RolloutBuffer(640)
for column in (shared.states, shared.actions, shared.rewards):
    column.share_memory_()
improve(shared)
