# title = "The agent keeps writing to its replay memory, but persistent workers sample the warm-up copy for ever"
# expect = "stale-state"
# mentions = ['\bmemory\b|\btransitions\b|ReplayMemory', 'persistent']

# %% setup
import random
from collections import deque, namedtuple

import numpy as np
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

Transition = namedtuple("Transition", "step state action reward next_state")

class ReplayMemory:
    def __init__(self, capacity):
        self.transitions = deque(maxlen=capacity)
    def push(self, *fields):
        self.transitions.append(Transition(*fields))

class ExperienceSource(IterableDataset):
    def __init__(self, memory, per_worker=64):
        self.memory, self.per_worker = memory, per_worker
    def __iter__(self):
        info = get_worker_info()
        mine = list(self.memory.transitions)[info.id::info.num_workers]
        yield from random.sample(mine, self.per_worker)

class Agent:
    def __init__(self, **loader_args):
        self.memory, self.steps, self.newest = ReplayMemory(400), 0, []
        self.play(400)
        self.loader = DataLoader(ExperienceSource(self.memory), batch_size=32, num_workers=2, **loader_args)
    def play(self, n):
        for _ in range(n):
            state = np.float32([np.sin(self.steps), np.cos(self.steps), self.steps / 1e3, 0])
            self.memory.push(self.steps, state, self.steps % 2, float(state[0]), state * 0.99)
            self.steps += 1
    def train(self, rounds):
        for _ in range(rounds):
            self.newest.append(max(int(batch.step.max()) for batch in self.loader))
            self.play(200)

# %% broken
agent = Agent(persistent_workers=True)
agent.train(2)

# %% healthy
agent = Agent()
agent.train(2)
