# title = "cProfile and torch.profiler watch the loader, and each counts every sample once"

# %% setup
import cProfile
import json
import pstats
import torch
from torch.profiler import ProfilerActivity, profile, record_function
from torch.utils.data import DataLoader, Dataset

def decode_row(i):
    with record_function("decode"):
        return torch.full((4,), float(i))

class Decoded(Dataset):
    def __len__(self):
        return 12
    def __getitem__(self, i):
        return decode_row(i)

# %% watched
with cProfile.Profile() as python_profile:
    for x in DataLoader(Decoded(), batch_size=4):
        pass
python_profile.dump_stats("loader.prof")
with profile(activities=[ProfilerActivity.CPU]) as torch_profile:
    for x in DataLoader(Decoded(), batch_size=4):
        x.softmax(1)
torch_profile.export_chrome_trace("trace.json")

# %% check
print([stat[0] for key, stat in pstats.Stats("loader.prof").stats.items() if key[2] == "decode_row"])
names = [event.get("name", "") for event in json.load(open("trace.json"))["traceEvents"]]
print(names.count("decode"), names.count("aten::softmax"), sum(n.startswith("enumerate(DataLoader)") for n in names))
