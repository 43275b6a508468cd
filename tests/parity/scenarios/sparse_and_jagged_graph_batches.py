# title = "Samples hold COO and CSR matrices, and the batch is a jagged nested tensor"

# %% setup
from pathlib import Path
import torch
from torch.utils.data import DataLoader, Dataset

class Graphs(Dataset):
    def __len__(self):
        return 6
    def __getitem__(self, i):
        edges = torch.eye(i + 1)
        return {"coo": edges.to_sparse(), "csr": edges.to_sparse_csr(), "nodes": torch.full((i + 1, 2), float(i))}

def collate(samples):
    nodes = torch.nested.nested_tensor([s["nodes"] for s in samples], layout=torch.jagged)
    return nodes, [s["coo"] for s in samples], [s["csr"] for s in samples]

# %% watched
seen = []
for nodes, coo, csr in DataLoader(Graphs(), batch_size=3, collate_fn=collate):
    seen.append((nodes.offsets().tolist(), [(a @ (b @ x)).sum().item() for a, b, x in zip(coo, csr, nodes.unbind())]))
for graph in DataLoader(Graphs(), batch_size=None, num_workers=2):
    seen.append((graph["coo"].to_dense().sum().item(), graph["csr"].layout))
Path("result").write_text(str(seen))

# %% check
print(Path("result").read_text())
