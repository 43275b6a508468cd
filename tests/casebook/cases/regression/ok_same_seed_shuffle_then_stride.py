# title = "Every worker shuffles with the same seed on purpose, and then takes its own stride of the instruction mixture"

# %% setup
import random

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

TASKS = {"qa": range(0, 150), "summarise": range(150, 240), "code": range(240, 300)}

class Mixture(IterableDataset):
    def __init__(self, tasks, seed):
        self.tasks, self.seed, self.epoch = tasks, seed, 0
    def __len__(self):
        return sum(map(len, self.tasks.values()))
    def __iter__(self):
        info = get_worker_info()
        plan = [(task, row) for task, rows in self.tasks.items() for row in rows]
        random.Random(self.seed + self.epoch).shuffle(plan)
        for task, row in plan[info.id::info.num_workers]:
            yield {"task": task, "row": row, "input_ids": (torch.arange(24) * 31 + row) % 997,
                   "attention_mask": torch.ones(24, dtype=torch.long)}

# %% healthy
mixture = Mixture(TASKS, seed=1234)
loader, orders = DataLoader(mixture, batch_size=25, num_workers=2), []
for epoch in range(2):
    mixture.epoch = epoch
    orders.append([row for batch in loader for row in batch["row"].tolist()])
    assert sorted(orders[-1]) == list(range(300))
assert orders[0] != orders[1]
