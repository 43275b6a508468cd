# title = "One JPEG in an LMDB is cut short, and it is decoded inside a batched __getitems__ behind a Subset"
# expect = "sample-error"
# mentions = ['\b(57|157)\b']

# %% setup
import io

import lmdb
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset

with lmdb.open("words.lmdb", map_size=1 << 24) as env, env.begin(write=True) as txn:
    for i in range(220):
        out = io.BytesIO()
        Image.fromarray(np.random.default_rng(i).integers(0, 256, (32, 100), dtype=np.uint8)).save(out, "JPEG")
        txn.put(b"image-%09d" % i, out.getvalue()[:900] if i == 157 else out.getvalue())

class WordCrops(Dataset):
    env = None
    def __len__(self):
        return 220
    def __getitems__(self, indices):
        if self.env is None:
            self.env = lmdb.open("words.lmdb", readonly=True, lock=False)
        with self.env.begin() as txn:
            blobs = [txn.get(b"image-%09d" % i) for i in indices]
        return [torch.from_numpy(np.array(Image.open(io.BytesIO(blob)).convert("L"))) for blob in blobs]
    def __getitem__(self, i):
        return self.__getitems__([i])[0]

def evaluate(splits):
    return {name: sum(len(b) for b in DataLoader(Subset(WordCrops(), ids), batch_size=16, num_workers=2))
            for name, ids in splits.items()}

# %% broken
sizes = evaluate({"regular": range(100), "irregular": range(100, 220)})

# %% healthy
sizes = evaluate({"regular": range(100), "irregular": [i for i in range(100, 220) if i != 157]})
