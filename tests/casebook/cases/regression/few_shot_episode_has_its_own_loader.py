# title = "Each few-shot speaker episode is gathered by an inner DataLoader that also asks for workers"
# expect = "nested-processes"
# mentions = ['gather_clips|SpeakerEpisodes']

# %% setup
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

torch.set_num_threads(1)  # a small model on a shared machine

torch.manual_seed(9)
voices = TensorDataset(torch.randn(20, 1, 40).add(torch.randn(20, 12, 40)).flatten(0, 1))

class SpeakerEpisodes(Dataset):
    def __init__(self, clips, workers):
        self.clips, self.workers = clips, workers
    def __len__(self):
        return 36
    def gather_clips(self, rows):
        return torch.cat([x for (x,) in DataLoader(Subset(self.clips, rows), batch_size=10, num_workers=self.workers)])
    def __getitem__(self, episode):
        rows = [12 * s + k for s in torch.randperm(20)[:5].tolist() for k in torch.randperm(12)[:4].tolist()]
        clips = self.gather_clips(rows).view(5, 4, 40)
        return {"support": clips[:, :3], "query": clips[:, 3]}

encoder = nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 16))
optimizer = torch.optim.Adam(encoder.parameters())

def meta_train(episodes):
    for task in DataLoader(episodes, batch_size=None, num_workers=2):
        logits = -torch.cdist(encoder(task["query"]), encoder(task["support"]).mean(1))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, torch.arange(5)).backward()
        optimizer.step()

# %% broken
meta_train(SpeakerEpisodes(voices, workers=2))

# %% healthy
meta_train(SpeakerEpisodes(voices, workers=0))
