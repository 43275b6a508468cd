# title = "A dynamic batch sampler never gets past an utterance that is longer than its whole frame budget"
# expect = "hang"
# mentions = ['FrameBudget|(?i:sampler)']
# flags = "--timeout 5"

# %% setup
import torch
from torch import nn
from torch.utils.data import DataLoader, Sampler

torch.set_num_threads(1)  # a small model on a shared machine

torch.manual_seed(13)
lengths = torch.randint(40, 160, (130,)).tolist()
lengths[58] = 1100
utterances = [torch.randn(n, 13) for n in lengths]

def pad(batch):
    return nn.utils.rnn.pad_sequence(batch, batch_first=True).transpose(1, 2)

predictor = nn.Sequential(nn.Conv1d(13, 32, 5), nn.ReLU(), nn.Conv1d(32, 13, 1))
optimizer = torch.optim.Adam(predictor.parameters())

def train(batches):
    for mfcc in DataLoader(utterances, batch_sampler=batches, collate_fn=pad, num_workers=2):
        optimizer.zero_grad()
        nn.functional.mse_loss(predictor(mfcc[..., :-1]), mfcc[..., 5:]).backward()
        optimizer.step()

# %% broken
class FrameBudget(Sampler):
    def __init__(self, lengths, budget):
        self.lengths, self.budget = lengths, budget
    def __iter__(self):
        waiting = sorted(range(len(self.lengths)), key=self.lengths.__getitem__)
        while waiting:
            batch = []
            while waiting and self.lengths[waiting[0]] * (len(batch) + 1) <= self.budget:
                batch.append(waiting.pop(0))
            if batch:
                yield batch

train(FrameBudget(lengths, 1000))

# %% healthy
class AtLeastOne(Sampler):
    def __init__(self, lengths, budget):
        self.lengths, self.budget = lengths, budget
    def __iter__(self):
        waiting = sorted(range(len(self.lengths)), key=self.lengths.__getitem__)
        while waiting:
            batch = [waiting.pop(0)]
            while waiting and self.lengths[waiting[0]] * (len(batch) + 1) <= self.budget:
                batch.append(waiting.pop(0))
            yield batch

train(AtLeastOne(lengths, 1000))
