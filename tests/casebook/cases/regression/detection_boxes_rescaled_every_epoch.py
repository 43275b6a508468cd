# title = "A shallow copy of each annotation leaves its boxes shared, and Resize halves them again every epoch"
# expect = "mutated-dataset"
# mentions = ['\bboxes\b|\bdata_infos\b']

# %% setup
import copy

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

class LoadImage:
    def __call__(self, results):
        results["img"] = torch.full((3, 64, 64), results["id"] / 100)
        return results

class Resize:
    def __init__(self, factor):
        self.factor = factor
    def __call__(self, results):
        results["img"] = results["img"][:, ::self.factor, ::self.factor].contiguous()
        results["ann"]["boxes"] /= self.factor
        return results

class CustomDetection(Dataset):
    def __init__(self, pipeline, clone=copy.copy):
        r = np.random.default_rng(2)
        self.data_infos = []
        for i in range(72):
            corner = r.uniform(1, 30, (1 + i % 4, 2)).astype("float32")
            self.data_infos.append({"id": i, "ann": {"boxes": np.hstack([corner, corner + 24]),
                                                     "labels": r.integers(0, 5, len(corner))}})
        self.pipeline, self.clone = pipeline, clone
    def __len__(self):
        return len(self.data_infos)
    def __getitem__(self, idx):
        results = self.clone(self.data_infos[idx])
        for step in self.pipeline:
            results = step(results)
        return results["img"], {k: torch.tensor(v) for k, v in results["ann"].items()}

def mean_width_by_epoch(dataset):
    loader = DataLoader(dataset, batch_size=6, shuffle=True, num_workers=0, collate_fn=lambda b: tuple(zip(*b)))
    return [torch.cat([t["boxes"][:, 2] - t["boxes"][:, 0] for _, targets in loader for t in targets]).mean().item()
            for epoch in range(3)]

# %% broken
widths = mean_width_by_epoch(CustomDetection([LoadImage(), Resize(2)]))

# %% healthy
widths = mean_width_by_epoch(CustomDetection([LoadImage(), Resize(2)], clone=copy.deepcopy))
