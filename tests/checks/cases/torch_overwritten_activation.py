"""An in-place residual overwrites the ReLU result that the backward pass needs."""

import torch
from torch import nn

torch.manual_seed(0)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        out = torch.relu(self.linear(x))
        out += x  # expect: overwrite forward
        return out


model = nn.Sequential(nn.Linear(4, 8), Residual(), nn.Linear(8, 1))
loss = model(torch.randn(5, 4)).mean()
loss.backward()
