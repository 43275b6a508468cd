# title = "Batches go down the stdin of an encoder process that an earlier cell started, as with ffmpeg"
# launch = "kernel"
# refused = ["fork", "fresh"]

# %% setup
import bz2
import subprocess
import sys
import torch
from torch.utils.data import DataLoader

script = "import bz2, sys; open('video.bz2', 'wb').write(bz2.compress(sys.stdin.buffer.read()))"
encoder = subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE)
encoder.stdin.write(b"HEAD")

# %% watched
for frames in DataLoader(torch.arange(16, dtype=torch.uint8), batch_size=4, num_workers=2):
    encoder.stdin.write(frames.numpy().tobytes())

# %% check
encoder.communicate(b"TAIL", timeout=20)
print(encoder.returncode, bz2.open("video.bz2").read())
