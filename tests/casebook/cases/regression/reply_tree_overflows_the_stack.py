# title = "With the recursion limit raised, a forum thread whose replies form a cycle overflows the worker's C stack"
# expect = "worker-crash"
# mentions = ['SIGSEGV|(?i:segmentation)', 'subtree_size|\b173\b']

# %% setup
import resource
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)  # a small model on a shared machine

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
sys.setrecursionlimit(1_000_000)  # "fixed" an earlier RecursionError
discussions = [{post: [c for c in (2 * post + 1, 2 * post + 2) if c < 9 + n % 20] for post in range(9 + n % 20)} for n in range(240)]
discussions[173][7].append(1)

class Threads(Dataset):
    def __init__(self, discussions, measure):
        self.discussions, self.measure = discussions, measure
    def __len__(self):
        return len(self.discussions)
    def __getitem__(self, i):
        replies = self.discussions[i]
        return torch.tensor([self.measure(replies, post) for post in range(6)]).log(), i % 2

classifier = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 2))
optimizer = torch.optim.Adam(classifier.parameters())

def train(measure):
    for shape, rumour in DataLoader(Threads(discussions, measure), batch_size=15, shuffle=True, num_workers=3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(classifier(shape), rumour).backward()
        optimizer.step()

# %% broken
def subtree_size(replies, post):
    return 1 + sum(subtree_size(replies, child) for child in replies[post])

train(subtree_size)

# %% healthy
def reachable(replies, post):
    seen, todo = {post}, [post]
    while todo:
        fresh = set(replies[todo.pop()]) - seen
        seen |= fresh
        todo.extend(fresh)
    return len(seen)

train(reachable)
