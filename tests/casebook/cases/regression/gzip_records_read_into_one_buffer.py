# title = "A stream reads each gzip record into one bytearray and yields a fresh view of it"
# expect = "aliased-samples"
# mentions = ['\bPackets\b|\bpayload\b|\bscratch\b', '(?i)copy|clone']

# %% setup
import gzip

import numpy as np
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

rng = np.random.default_rng(27)
for part in range(2):
    with gzip.open(f"capture{part}.gz", "wb") as out:
        out.write(rng.bytes(48 * 130))

class Packets(IterableDataset):
    def __init__(self, dtype):
        self.dtype = dtype
    def __iter__(self):
        scratch = bytearray(48)
        with gzip.open(f"capture{get_worker_info().id}.gz") as source:
            while source.readinto(scratch):
                yield {"end": source.tell(), "payload": np.asarray(np.frombuffer(scratch, np.uint8), self.dtype)}

def count(stream):
    rows = [bytes(row.numpy()) for batch in DataLoader(stream, batch_size=10, num_workers=2) for row in batch["payload"]]
    print(len(set(rows)), "different payloads in", len(rows))

# %% broken
count(Packets(np.uint8))

# %% healthy
count(Packets(np.int16))
