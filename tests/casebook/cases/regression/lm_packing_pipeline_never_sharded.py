# title = "A three-stage token packing stream takes a rank but ignores workers, so every document is trained on twice"
# expect = "duplicate-samples"
# mentions = ['PackedBlocks|JsonlDocuments|pretrain_stream']

# %% setup
import json
import random
from pathlib import Path

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

Path("corpus").mkdir(exist_ok=True)
maker = random.Random(3)
for part in range(4):
    with open(f"corpus/part-{part:05d}.jsonl", "w") as out:
        for _ in range(60):
            words = [f"w{maker.randrange(5000)}" for _ in range(maker.randint(15, 90))]
            out.write(json.dumps({"text": " ".join(words)}) + "\n")
EOS = 5000

class JsonlDocuments(IterableDataset):
    def __init__(self, root, rank=0, world_size=1):
        self.files = sorted(Path(root).glob("*.jsonl"))[rank::world_size]
    def my_files(self):
        return self.files
    def __iter__(self):
        for path in self.my_files():
            with path.open() as lines:
                yield from map(json.loads, lines)

class SplitDocuments(JsonlDocuments):
    def my_files(self):
        info = get_worker_info()
        return self.files[info.id::info.num_workers] if info else self.files

class Tokenized(IterableDataset):
    def __init__(self, source):
        self.source = source
    def __iter__(self):
        return ([int(w[1:]) for w in doc["text"].split()] + [EOS] for doc in self.source)

class PackedBlocks(IterableDataset):
    def __init__(self, source, seq_len, rows):
        self.source, self.seq_len, self.rows = source, seq_len, rows
    def __iter__(self):
        need, pending = self.rows * (self.seq_len + 1), []
        for ids in self.source:
            pending += ids
            while len(pending) >= need:
                block, pending = torch.tensor(pending[:need]).view(self.rows, -1), pending[need:]
                yield {"input_ids": block[:, :-1], "labels": block[:, 1:]}

def pretrain_stream(documents):
    return DataLoader(PackedBlocks(Tokenized(documents), seq_len=64, rows=4), batch_size=None, num_workers=2)

# %% broken
blocks = [step["input_ids"].sum().item() for step in pretrain_stream(JsonlDocuments("corpus"))]

# %% healthy
blocks = [step["input_ids"].sum().item() for step in pretrain_stream(SplitDocuments("corpus"))]
