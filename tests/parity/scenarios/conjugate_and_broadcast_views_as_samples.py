# title = "Samples are lazy conjugate and negative views of spectra, and a large broadcast view"

# %% setup
from pathlib import Path
import torch
from torch.utils.data import DataLoader, Dataset

class Spectra(Dataset):
    table = torch.complex(torch.arange(12.0), torch.ones(12)).view(4, 3)
    def __len__(self):
        return 4
    def __getitem__(self, i):
        row = self.table[i].conj()
        return row, row.imag, torch.tensor(float(i)).expand(8192, 8192)

# %% watched
torch.manual_seed(0)
seen = []
for shuffle in (False, True):
    for row, phase, weights in DataLoader(Spectra(), batch_size=None, shuffle=shuffle):
        seen.append((row.is_conj(), phase.is_neg(), row.sum().item(), weights.stride(), weights[5, 5].item()))
Path("result").write_text(str(seen))

# %% check
print(Path("result").read_text())
