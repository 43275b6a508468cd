# title = "scikit-learn has used OpenMP and n_jobs in the kernel, and the cell fits probes on its features"
# needs = ["sklearn"]

# %% setup
from pathlib import Path
import numpy as np
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from torch.utils.data import DataLoader

points = np.random.default_rng(0).normal(size=(1200, 4)) + np.repeat([0, 20, 40], 400)[:, None]

def probe(x):
    labels = KMeans(3, n_init=1, random_state=0).fit_predict(x)
    forest = RandomForestClassifier(4, n_jobs=2, random_state=0).fit(x, labels)
    return sorted(np.bincount(labels).tolist()), forest.score(x, labels)

probe(points)

# %% watched
features = np.concatenate([x.numpy() * 2 for x in DataLoader(points, batch_size=200, num_workers=2)])
Path("result").write_text(str(probe(features)))

# %% check
print(Path("result").read_text())
