# title = "Audio goes to an open wave file and its transcript to a spooled temporary file that is saved later"
# launch = "kernel"
# refused = ["fork", "fresh"]

# %% setup
import shutil
import tempfile
import wave
import torch
from torch.utils.data import DataLoader

audio = wave.open("speech.wav", "wb")
audio.setparams((1, 2, 16000, 0, "NONE", ""))
transcript = tempfile.SpooledTemporaryFile(1 << 20, "w+")

# %% watched
for n, chunk in enumerate(DataLoader(torch.arange(1600, dtype=torch.int16), batch_size=400)):
    audio.writeframesraw(chunk.numpy().tobytes())
    print("chunk", n, file=transcript)

# %% check
audio.close()
transcript.seek(0)
with open("speech.txt", "w") as saved:
    shutil.copyfileobj(transcript, saved)
with wave.open("speech.wav") as stored:
    print(stored.getnframes(), sum(stored.readframes(9999)), open("speech.txt").read().split())
