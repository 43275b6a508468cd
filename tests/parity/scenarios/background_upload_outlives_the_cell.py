# title = "The cell starts a child process and a shell command that copy its output after the cell has ended"

# %% setup
import multiprocessing
import os
import shutil
import subprocess
import time
import torch
from torch.utils.data import DataLoader

def upload():
    time.sleep(1.5)
    shutil.copy("sums.pt", "remote.tmp")
    os.replace("remote.tmp", "remote.pt")

# %% watched
torch.save([x.sum().item() for x in DataLoader(range(16), batch_size=4, num_workers=2)], "sums.pt")
multiprocessing.Process(target=upload).start()
backup = subprocess.Popen("sleep 2.5; cp sums.pt backup.tmp; mv backup.tmp backup.pt", shell=True)

# %% check
copies = ["remote.pt", "backup.pt"]
for _ in range(80):
    if all(map(os.path.exists, copies)):
        break
    time.sleep(0.1)
print([torch.load(path) if os.path.exists(path) else None for path in copies])
