# title = "A trainer object logs scalars to the SummaryWriter that it made in an earlier cell"
# needs = ["tensorboard"]
# launch = "kernel"
# refused = ["fork", "fresh"]

# %% setup
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

class Trainer:
    def __init__(self):
        self.board = SummaryWriter("runs")
        self.board.add_scalar("loss", 100.0, 0)
    def fit(self, loader):
        for step, x in enumerate(loader, 1):
            self.board.add_scalar("loss", x.mean(), step)

trainer = Trainer()

# %% watched
trainer.fit(DataLoader(torch.arange(64.0), batch_size=4, num_workers=2))

# %% check
trainer.board.close()
print([(event.step, event.value) for event in EventAccumulator("runs").Reload().Scalars("loss")])
