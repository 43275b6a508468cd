# title = "Samples are float8, bfloat16, unsigned, quantized or empty, with masks of minus infinity"

# %% setup
from pathlib import Path
import torch
from torch.utils.data import DataLoader, Dataset

class Packed(Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, i):
        x = torch.tensor([0.5, i])
        return {
            "fp8": x.to(torch.float8_e4m3fn),
            "mask": torch.tensor([torch.finfo(torch.bfloat16).min, -torch.inf], dtype=torch.bfloat16),
            "tokens": torch.tensor([65535, i], dtype=torch.uint16),
            "hash": torch.tensor([2**64 - 1 - i], dtype=torch.uint64),
            "range": torch.tensor([1.7e308, -1.7e308, 5e-324], dtype=torch.float64),
            "boxes": torch.empty(0, 4),
            "int8": torch.quantize_per_tensor(x, 0.5, 0, torch.qint8),
        }

def plain(batch):
    return {key: (x.int_repr() if x.is_quantized else x).tolist() for key, x in batch.items()}

# %% watched
Path("result").write_text(str([plain(batch) for batch in DataLoader(Packed(), batch_size=2)]))

# %% check
print(Path("result").read_text())
