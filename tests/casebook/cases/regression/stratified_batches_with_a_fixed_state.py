# title = "A stratified batch sampler passes the same random_state to scikit-learn each epoch"
# expect = "frozen-shuffle"
# mentions = ['StratifiedBatches|(?i:sampler)']

# %% setup
import numpy as np
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader, Sampler, TensorDataset

torch.set_num_threads(1)  # a small model on a shared machine

features, malignant = load_breast_cancer(return_X_y=True)
features, malignant = torch.tensor(scale(features), dtype=torch.float32), torch.tensor(1 - malignant)
train_set, valid_set = TensorDataset(features[:450], malignant[:450]), TensorDataset(features[450:], malignant[450:])

class StratifiedBatches(Sampler):
    def __init__(self, labels, count, random_state):
        self.labels = labels
        self.folds = StratifiedKFold(count, shuffle=True, random_state=random_state)
    def __len__(self):
        return self.folds.n_splits
    def __iter__(self):
        for _, rows in self.folds.split(self.labels, self.labels):
            yield rows.tolist()

model = nn.Sequential(nn.Linear(30, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Linear(24, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

def fit(batches):
    train_loader, valid_loader = DataLoader(train_set, batch_sampler=batches), DataLoader(valid_set, batch_size=64)
    for epoch in range(5):
        model.train()
        for x, y in train_loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            print(epoch, sum(int((model(x).argmax(1) == y).sum()) for x, y in valid_loader) / len(valid_set))

# %% broken
fit(StratifiedBatches(malignant[:450].numpy(), 15, random_state=42))

# %% healthy
fit(StratifiedBatches(malignant[:450].numpy(), 15, random_state=np.random.RandomState(42)))
