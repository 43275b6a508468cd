# title = "A kept frame gains a column and loses rows, and the dataset that holds it sees both"
# needs = ["pandas"]

# %% setup
import pandas as pd
from torch.utils.data import DataLoader, Dataset

class Rows(Dataset):
    def __init__(self, frame):
        self.frame = frame
    def __len__(self):
        return len(self.frame)
    def __getitem__(self, i):
        return self.frame.index[i], self.frame["x"].iloc[i]

frame = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "kind": pd.Categorical(list("abcabc"))}, index=list("uvwxyz"))
data = Rows(frame)
frame.loc["u", "x"]

# %% watched --keep frame
for keys, x in DataLoader(data, batch_size=2, num_workers=2):
    frame.loc[list(keys), "loss"] = x.numpy() ** 2
frame.drop(index=frame.index[frame["loss"] > 20], inplace=True)

# %% check
frame.loc["u", "x"] = -1
print(data.frame is frame, len(data), list(DataLoader(data, batch_size=6)))
print(frame.to_csv(), frame["kind"].dtype)
