# title = "pandas reads one store's sales as integers, so its windows have another dtype than the other stores'"
# expect = "collate-mismatch"
# mentions = ['past_values|future_values', 'int64']

# %% setup
import numpy as np
import pandas as pd
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset

STORES = ["leeds", "york", "hull"]
for n, store in enumerate(STORES):
    sales = np.random.default_rng(n).gamma(9, 20, 94)
    pd.DataFrame({"date": pd.date_range("2021-01-01", periods=94),
                  "sales": sales.astype(int) if store == "hull" else sales.round(2)}).to_csv(f"{store}.csv", index=False)

class SlidingWindows(Dataset):
    def __init__(self, series, context=24, horizon=7):
        self.values, self.context, self.horizon = series.to_numpy(), context, horizon
    def __len__(self):
        return len(self.values) - self.context - self.horizon + 1
    def __getitem__(self, t):
        window = torch.tensor(self.values[t:t + self.context + self.horizon])
        return {"past_values": window[:self.context], "future_values": window[self.context:]}

def backtest(**csv_args):
    panel = ConcatDataset([SlidingWindows(pd.read_csv(f"{s}.csv", **csv_args)["sales"]) for s in STORES])
    return [(b["future_values"] - b["past_values"][:, -7:]).abs().sum() for b in DataLoader(panel, batch_size=24, num_workers=2)]

# %% broken
errors = backtest()

# %% healthy
errors = backtest(dtype={"sales": "float32"})
