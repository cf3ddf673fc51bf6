"""The last batch holds one sample, which has no unbiased standard deviation."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
loader = DataLoader(TensorDataset(torch.randn(33, 6), torch.randn(33)), batch_size=8)
model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters())
for features, reward in loader:
    spread = reward.std()  # expect: nonfinite forward
    advantage = (reward - reward.mean()) / (spread + 1e-8)
    loss = -(model(features).squeeze(-1) * advantage).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
