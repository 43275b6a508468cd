# title = "A callback, found by name in a registry, writes rows through a csv.DictWriter"
# refused = ["fresh"]

# %% setup
import csv
import torch
from torch.utils.data import DataLoader

class CsvLog:
    def __init__(self, path):
        self.file = open(path, "w", newline="")
        self.rows = csv.DictWriter(self.file, ["step", "mean"])
        self.rows.writeheader()
    def on_batch(self, **row):
        self.rows.writerow(row)

class Events:
    listeners = {"batch": []}
    @classmethod
    def fire(cls, name, **values):
        for listener in cls.listeners[name]:
            listener(**values)

log = CsvLog("metrics.csv")
Events.listeners["batch"].append(log.on_batch)
Events.fire("batch", step=-1, mean=0.0)

# %% watched
for step, x in enumerate(DataLoader(torch.arange(24.0), batch_size=6, num_workers=2)):
    Events.fire("batch", step=step, mean=x.mean().item())

# %% check
Events.fire("batch", step=99, mean=0.0)
log.file.close()
print(open("metrics.csv").read())
