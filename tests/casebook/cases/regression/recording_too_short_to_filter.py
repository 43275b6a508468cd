# title = "One HDF5 recording in the second of two concatenated wards is shorter than filtfilt's padding"
# expect = "sample-error"
# mentions = ['padlen', '\b(159|64)\b']

# %% setup
import h5py
import numpy as np
from scipy.signal import butter, filtfilt
from torch.utils.data import ConcatDataset, DataLoader, Dataset

rng = np.random.default_rng(12)
with h5py.File("ecg.h5", "w") as out:
    for ward, count in (("east", 95), ("west", 82)):
        for n in range(count):
            out[f"{ward}/{n}"] = rng.normal(size=9 if (ward, n) == ("west", 64) else 400 + n)
store = h5py.File("ecg.h5", "r")

class Ward(Dataset):
    def __init__(self, group, **options):
        self.group, self.options = group, options
        self.lowpass = butter(4, 0.2)
    def __len__(self):
        return len(self.group)
    def __getitem__(self, i):
        smooth = filtfilt(*self.lowpass, self.group[str(i)][:], **self.options)
        return np.array([smooth.mean(), smooth.std()])

# %% broken
wards = ConcatDataset([Ward(store[name]) for name in ("east", "west")])
for summary in DataLoader(wards, batch_size=11, shuffle=True, num_workers=2):
    pass

# %% healthy
wards = ConcatDataset([Ward(store[name], padlen=4) for name in ("east", "west")])
for summary in DataLoader(wards, batch_size=11, shuffle=True, num_workers=2):
    pass
