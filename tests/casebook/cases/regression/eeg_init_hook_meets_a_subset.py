# title = "worker_init_fn calls a method of the dataset, which a patient-wise split has wrapped in a Subset"
# expect = "init-error"
# mentions = ['open_in_worker', 'Subset']

# %% setup
import h5py
import numpy as np
import torch
from sklearn.model_selection import GroupShuffleSplit
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset, get_worker_info

torch.set_num_threads(1)  # a small model on a shared machine

rng = np.random.default_rng(1)
with h5py.File("sleep.h5", "w") as out:
    out["eeg"] = rng.normal(size=(360, 2, 300)).astype("f4")
    out["stage"] = rng.integers(5, size=360)
    out["patient"] = np.repeat(np.arange(12), 30)

class SleepStages(Dataset):
    def __init__(self, path):
        self.path, self.store = path, None
        with h5py.File(path) as store:
            self.patient, self.stage = store["patient"][:], store["stage"][:]
    def connect(self):
        self.store = h5py.File(self.path)
    def __len__(self):
        return len(self.stage)
    def __getitem__(self, i):
        return self.store["eeg"][i], self.stage[i]

nights = SleepStages("sleep.h5")
train_rows, valid_rows = next(GroupShuffleSplit(test_size=0.25, random_state=0).split(nights.stage, groups=nights.patient))
scorer = nn.Sequential(nn.Conv1d(2, 12, 25, 5), nn.GELU(), nn.Flatten(), nn.Linear(12 * 56, 5))
optimizer = torch.optim.AdamW(scorer.parameters())

def run_epoch(rows, hook, learn):
    losses = []
    for eeg, stage in DataLoader(Subset(nights, rows.tolist()), 18, shuffle=learn, num_workers=2, worker_init_fn=hook):
        with torch.set_grad_enabled(learn):
            loss = nn.functional.cross_entropy(scorer(eeg), stage)
        if learn:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        losses.append(loss.item())
    return np.mean(losses)

# %% broken
def open_in_worker(worker_id):
    get_worker_info().dataset.connect()

print(run_epoch(train_rows, open_in_worker, True), run_epoch(valid_rows, open_in_worker, False))

# %% healthy
def open_underlying(worker_id):
    dataset = get_worker_info().dataset
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    dataset.connect()

print(run_epoch(train_rows, open_underlying, True), run_epoch(valid_rows, open_underlying, False))
