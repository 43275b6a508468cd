# title = "Each batch starts with a hand-labelled row that has no confidence, so the pseudo-labelled rows lose theirs"
# expect = "collate-mismatch"
# mentions = ['\bconfidence\b']

# %% setup
import numpy as np
from torch.utils.data import ConcatDataset, DataLoader, default_collate

rng = np.random.default_rng(15)
by_hand = [{"x": rng.random(5), "target": {"label": n % 4}} for n in range(20)]
by_model = [{"x": rng.random(5), "target": {"label": n % 4, "confidence": 0.5 + n / 200}} for n in range(100)]
mixed = ConcatDataset([by_hand, by_model])
plan = [[n, *range(20 + 5 * n, 25 + 5 * n)] for n in range(20)]

def weighted_batches(loader):
    return sum("confidence" in batch["target"] for batch in loader)

# %% broken
print("batches with weights:", weighted_batches(DataLoader(mixed, batch_sampler=plan, num_workers=2)))

# %% healthy
def with_defaults(rows):
    return default_collate([{**row, "target": {"confidence": 1.0, **row["target"]}} for row in rows])

loader = DataLoader(mixed, batch_sampler=plan, num_workers=2, collate_fn=with_defaults)
print("batches with weights:", weighted_batches(loader))
