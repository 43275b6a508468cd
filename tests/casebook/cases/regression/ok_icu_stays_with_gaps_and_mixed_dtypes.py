# title = "ICU stays have NaN for missing vitals, ragged lengths and mixed dtypes, all of which the collator evens out"

# %% setup
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

@dataclass(frozen=True)
class Stay:
    vitals: np.ndarray
    age: object
    note: object

class Stays(Dataset):
    def __len__(self):
        return 180
    def __getitem__(self, i):
        r = np.random.default_rng(i)
        vitals = r.normal(size=(12 + i % 30, 7)).astype("float64" if i % 3 else "float32")
        vitals[r.random(vitals.shape) < 0.4] = np.nan
        return Stay(vitals, 91.4 if i % 11 == 0 else 30 + i % 55, "transfer" if i % 4 == 0 else None)

@dataclass
class MaskingCollator:
    fill: float = 0.0
    def __call__(self, stays):
        x = torch.nn.utils.rnn.pad_sequence([torch.tensor(s.vitals, dtype=torch.float32) for s in stays],
                                            batch_first=True, padding_value=float("nan"))
        return {"x": x.nan_to_num(self.fill), "observed": ~x.isnan(), "notes": [s.note or "" for s in stays],
                "age": torch.tensor([float(s.age) for s in stays])}

# %% healthy
for batch in DataLoader(Stays(), batch_size=20, shuffle=True, num_workers=2, collate_fn=MaskingCollator()):
    assert batch["x"].isfinite().all() and batch["x"].dtype == batch["age"].dtype == torch.float32
