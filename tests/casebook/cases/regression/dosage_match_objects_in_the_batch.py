# title = "A batch dataclass keeps regex matches for error analysis; the few notes that have one never arrive"
# expect = "unpicklable-batch"
# mentions = ['Match|\bdoses\b']
# flags = "--timeout 5"

# %% setup
import re
from dataclasses import dataclass

import torch
from sklearn.feature_extraction.text import HashingVectorizer
from torch import nn
from torch.utils.data import DataLoader

torch.set_num_threads(1)  # a small model on a shared machine

DOSE = re.compile(r"\d+ mg")
notes = [(f"visit {n:03} patient reports {('cough', 'fever', 'rash')[n % 3]}" + (" given 250 mg" if n in (91, 150) else ""), n % 3)
         for n in range(192)]
vectorizer = HashingVectorizer(n_features=128)

@dataclass
class NoteBatch:
    features: torch.Tensor
    labels: torch.Tensor
    doses: list

class NoteCollator:
    def __init__(self, find):
        self.find = find
    def __call__(self, rows):
        texts, labels = zip(*rows)
        features = torch.tensor(vectorizer.transform(texts).toarray(), dtype=torch.float32)
        return NoteBatch(features, torch.tensor(labels), [self.find(text) for text in texts])

triage = nn.Linear(128, 3)
optimizer = torch.optim.Adam(triage.parameters(), lr=0.05)

def train(collator):
    for batch in DataLoader(notes, batch_size=16, num_workers=2, collate_fn=collator):
        optimizer.zero_grad()
        nn.functional.cross_entropy(triage(batch.features), batch.labels).backward()
        optimizer.step()

# %% broken
train(NoteCollator(DOSE.search))

# %% healthy
train(NoteCollator(DOSE.findall))
