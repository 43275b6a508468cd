# title = "look_up gives None for a word outside the vocabulary, and to_tensor, two steps later, cannot convert it"
# expect = "sample-error"
# mentions = ['to_tensor', 'look_up .*NoneType']
# never = ['does not exist', 'remove it']

# %% setup
import json
import random
import re
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

words = "the a film plot actor music was is very quite good bad long dull funny and but not".split()
vocabulary = {word: n + 2 for n, word in enumerate(words)}
chance = random.Random(3)
with open("reviews.jsonl", "w") as f:
    for n in range(120):
        text = chance.choices(words, k=chance.randint(6, 15))
        if n in (53, 98):
            text[3] = "sooooo"
        print(json.dumps({"text": " ".join(text).capitalize() + ".<br />", "liked": chance.randint(0, 1)}), file=f)

def strip_markup(text):
    return re.sub(r"<[^>]+>", " ", text)

def split_words(text):
    return re.findall(r"[a-z']+", text.lower())

def look_up(tokens):
    return [vocabulary.get(token) for token in tokens]

def ids_or_unknown(tokens):
    return [vocabulary.get(token, 1) for token in tokens]

def pad(ids):
    return (ids + [0] * 16)[:16]

def to_tensor(ids):
    return torch.tensor(ids, dtype=torch.long)

class Reviews(IterableDataset):
    def __init__(self, steps):
        self.steps = steps

    def __iter__(self):
        worker = get_worker_info()
        with open("reviews.jsonl") as f:
            for n, line in enumerate(f):
                if worker and n % worker.num_workers != worker.id:
                    continue
                row = json.loads(line)
                x = row["text"]
                for step in self.steps:
                    x = step(x)
                yield x, row["liked"]

# %% broken
for ids, liked in DataLoader(Reviews([strip_markup, split_words, look_up, pad, to_tensor]), batch_size=10, num_workers=2):
    pass

# %% healthy
for ids, liked in DataLoader(Reviews([strip_markup, split_words, ids_or_unknown, pad, to_tensor]), batch_size=10, num_workers=2):
    pass
