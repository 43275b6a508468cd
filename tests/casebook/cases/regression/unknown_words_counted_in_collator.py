# title = "A collator with __slots__ counts unknown words in the workers, and the notebook's count stays empty"
# expect = "lost-state"
# mentions = ['\bunknown\b']

# %% setup
from collections import Counter

import torch
from torch.utils.data import DataLoader, get_worker_info

KNOWN = {"take": 1, "daily": 2}
notes = [["take", f"drug{n}", "daily"] for n in range(260)]

# %% broken
class Encoder:
    __slots__ = ("unknown",)
    def __init__(self):
        self.unknown = Counter()
    def __call__(self, rows):
        self.unknown.update(word for row in rows for word in row if word not in KNOWN)
        return torch.tensor([[KNOWN.get(word, 0) for word in row] for row in rows])

encoder = Encoder()
for ids in DataLoader(notes, batch_size=5, num_workers=2, collate_fn=encoder):
    pass
print("unknown words:", encoder.unknown.total())

# %% healthy
class Encoder:
    __slots__ = ("unknown",)
    def __init__(self, workers):
        self.unknown = torch.zeros(workers, dtype=torch.int64).share_memory_()
    def __call__(self, rows):
        self.unknown[get_worker_info().id] += sum(word not in KNOWN for row in rows for word in row)
        return torch.tensor([[KNOWN.get(word, 0) for word in row] for row in rows])

encoder = Encoder(2)
for ids in DataLoader(notes, batch_size=5, num_workers=2, collate_fn=encoder):
    pass
print("unknown words:", int(encoder.unknown.sum()))
