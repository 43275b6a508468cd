# title = "A masked-language-model collator has its own torch.Generator, so workers and epochs mask the same positions"
# expect = "repeated-randomness"
# mentions = ['MaskTokens|\bgenerator\b|collate_fn']

# %% setup
from dataclasses import dataclass

import torch
from torch import nn
from torch.utils.data import DataLoader

torch.set_num_threads(1)  # a small model on a shared machine

torch.manual_seed(21)
proteins = list(torch.randint(1, 21, (320, 48)))

@dataclass
class MaskTokens:
    rate: float
    generator: torch.Generator | None = None
    def __call__(self, rows):
        ids = torch.stack(rows)
        hidden = torch.rand(ids.shape, generator=self.generator) < self.rate
        return {"input_ids": ids.masked_fill(hidden, 0), "labels": ids.masked_fill(~hidden, -100)}

encoder = nn.Sequential(nn.Embedding(21, 64), nn.TransformerEncoderLayer(64, 4, 256, batch_first=True), nn.Linear(64, 21))
optimizer = torch.optim.AdamW(encoder.parameters())

def pretrain(collator):
    loader = DataLoader(proteins, batch_size=16, shuffle=True, num_workers=2, collate_fn=collator)
    for epoch in range(2):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(encoder(batch["input_ids"]).transpose(1, 2), batch["labels"]).backward()
            optimizer.step()

# %% broken
pretrain(MaskTokens(0.15, torch.Generator().manual_seed(1234)))

# %% healthy
torch.manual_seed(1234)
pretrain(MaskTokens(0.15))
