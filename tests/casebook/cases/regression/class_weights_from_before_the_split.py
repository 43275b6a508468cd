# title = "A weighted sampler inside a BatchSampler was built for all rows, but the dataset holds only the training split"
# expect = "length-mismatch"
# mentions = ['\b675\b', '(?i)sampler']

# %% setup
import torch
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split
from sklearn.utils.class_weight import compute_sample_weight
from torch.utils.data import BatchSampler, DataLoader, TensorDataset, WeightedRandomSampler

X, y = make_classification(900, weights=[0.9], random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
claims = TensorDataset(torch.tensor(X_train), torch.tensor(y_train))

def balanced(labels, draws):
    return BatchSampler(WeightedRandomSampler(compute_sample_weight("balanced", labels), draws), 25, drop_last=True)

# %% broken
for rows, fraud in DataLoader(claims, batch_sampler=balanced(y, len(claims)), num_workers=2):
    pass

# %% healthy
for rows, fraud in DataLoader(claims, batch_sampler=balanced(y_train, 2 * len(y)), num_workers=2):
    pass
