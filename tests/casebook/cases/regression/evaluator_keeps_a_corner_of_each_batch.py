# title = "An evaluator keeps a thumbnail view of each batch, which keeps the whole batch alive in shared memory"
# expect = "retained-batches"
# mentions = ['previews|tile_loader|SceneTiles']

# %% setup
import time

import torch
from torch.utils.data import DataLoader, Dataset

class SceneTiles(Dataset):
    def __len__(self):
        return 24 * 20
    def __getitem__(self, i):
        row, col = divmod(i, 20)
        return {"image": torch.full((8, 128, 128), i / 480), "origin": torch.tensor([row, col]) * 128}

class MosaicEvaluator:
    def __init__(self, detach):
        self.previews, self.cloud_cover, self.detach = [], 0.0, detach
    @torch.no_grad()
    def update(self, batch):
        time.sleep(0.02)  # the model
        self.cloud_cover += batch["image"][:, 0, ::4, ::4].mean().item()
        self.previews.append(self.detach(batch["image"][0, :3, ::16, ::16]))
    def run(self):
        tile_loader = DataLoader(SceneTiles(), batch_size=6, num_workers=2)
        for batch in tile_loader:
            self.update(batch)

# %% broken
evaluator = MosaicEvaluator(lambda t: t.detach().cpu())
evaluator.run()

# %% healthy
evaluator = MosaicEvaluator(lambda t: t.clone())
evaluator.run()
