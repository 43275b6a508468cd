# title = "A background thread holds the vocabulary's lock while the workers fork, and collate_fn needs it"
# expect = "fork-deadlock"
# mentions = ['(?i)lock', '\bencode\b|_guard']
# flags = "--timeout 5"

# %% setup
import threading
import time
from functools import partial

import torch
from torch.utils.data import DataLoader

class Vocabulary:
    def __init__(self):
        self._guard = threading.RLock()
        self.loading = threading.Event()
        self.ids = {}
    def refresh(self):
        with self._guard:
            self.loading.set()
            time.sleep(1.5)  # a slow download
            self.ids = {letter: n for n, letter in enumerate("ACGT")}
    def encode(self, text):
        with self._guard:
            return [self.ids[letter] for letter in text]

def to_ids(reads, vocabulary):
    return torch.tensor([vocabulary.encode(read) for read in reads])

reads = ["".join("ACGT"[n >> shift & 3] for shift in range(0, 10, 2)) for n in range(210)]

# %% broken
vocabulary = Vocabulary()
threading.Thread(target=vocabulary.refresh, daemon=True).start()
vocabulary.loading.wait()
for ids in DataLoader(reads, batch_size=7, num_workers=2, collate_fn=partial(to_ids, vocabulary=vocabulary)):
    pass

# %% healthy
vocabulary = Vocabulary()
refresher = threading.Thread(target=vocabulary.refresh, daemon=True)
refresher.start()
refresher.join()
for ids in DataLoader(reads, batch_size=7, num_workers=2, collate_fn=partial(to_ids, vocabulary=vocabulary)):
    pass
