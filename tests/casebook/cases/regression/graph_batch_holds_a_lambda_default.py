# title = "A batched graph keeps its edge stores in a defaultdict made with a lambda, so it never leaves the worker"
# expect = "unpicklable-batch"
# mentions = ['edge_stores|lambda', 'GraphBatch|batch_graphs']
# flags = "--timeout 4"

# %% setup
from collections import defaultdict
from functools import partial

import torch
from torch.utils.data import DataLoader

def ring(n, seed):
    nodes = torch.arange(n)
    return {"x": torch.full((n, 5), float(seed)), "single": torch.stack([nodes, nodes.roll(1)]),
            "aromatic": torch.stack([nodes, nodes.roll(2)])}

molecules = [ring(4 + i % 9, i) for i in range(96)]

class GraphBatch:
    def __init__(self):
        self.x = None
        self.edge_stores = defaultdict(lambda: torch.empty(2, 0, dtype=torch.long))

def batch_graphs(graphs, freeze=False):
    out, offset = GraphBatch(), 0
    for g in graphs:
        for bond in ("single", "aromatic"):
            out.edge_stores[bond] = torch.cat([out.edge_stores[bond], g[bond] + offset], 1)
        offset += len(g["x"])
    out.x = torch.cat([g["x"] for g in graphs])
    if freeze:
        out.edge_stores = dict(out.edge_stores)
    return out

class GraphLoader(DataLoader):
    def __init__(self, graphs, freeze=False, **kwargs):
        super().__init__(graphs, collate_fn=partial(batch_graphs, freeze=freeze), **kwargs)

# %% broken
atoms = sum(len(b.x) for b in GraphLoader(molecules, batch_size=16, num_workers=2))

# %% healthy
atoms = sum(len(b.x) for b in GraphLoader(molecules, freeze=True, batch_size=16, num_workers=2))
