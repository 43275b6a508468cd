# title = "The dataset class is importable, but one of its options is a member of an Enum from the notebook"
# expect = "notebook-definition"
# mentions = ['\bPadding\b']

# %% setup
import enum
import importlib
from pathlib import Path

from torch.utils.data import DataLoader

Path("pulse_data.py").write_text('''
import numpy as np

class Pulses:
    def __init__(self, options):
        self.options = options
    def __len__(self):
        return 18
    def __getitem__(self, i):
        mode = self.options["edges"][0]
        return np.pad(np.arange(5.0) + i, 2, mode=getattr(mode, "value", mode))
''')
importlib.invalidate_caches()
pulse_data = importlib.import_module("pulse_data")

class Padding(enum.Enum):
    MIRROR = "reflect"
    ZEROS = "constant"

# %% broken
pulses = pulse_data.Pulses({"edges": [Padding.MIRROR]})
for batch in DataLoader(pulses, batch_size=6, num_workers=1, multiprocessing_context="forkserver"):
    pass

# %% healthy
pulses = pulse_data.Pulses({"edges": [Padding.MIRROR.value]})
for batch in DataLoader(pulses, batch_size=6, num_workers=1, multiprocessing_context="forkserver"):
    pass
