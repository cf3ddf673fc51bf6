"""Run "Show Training Health" and press F5. At a breakpoint in the loop, right-click `images` to view it."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)

# Stripes of three colours. The label says which way they run.
angles, grid = torch.rand(512, 1, 1, 1) * torch.pi, torch.arange(24.0)
waves = grid * angles.cos() + grid[:, None] * angles.sin() + torch.rand(512, 3, 1, 1) * 3
stripes = TensorDataset(waves.sin() / 2 + 0.5, (angles.flatten() > torch.pi / 2).long())
loader = DataLoader(stripes, batch_size=16, shuffle=True)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 5, bias=False)
        self.deep = nn.ModuleList(nn.Linear(8, 8, bias=False) for _ in range(8))
        self.head = nn.Linear(8, 2)

    def forward(self, images):
        features = self.conv(images - 0.5).relu().mean((2, 3))
        hidden = features.detach()
        for layer in self.deep:
            hidden = layer(hidden).sigmoid()
        return self.head(features + hidden)


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
for epoch in range(5):
    for images, labels in loader:
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
