"""PyTorch. Add the node breakpoint `layers.1.linear/addmm`, or `gradients/*softmax*`, and press F5."""

import torch
from torch import nn

torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x):
        hidden = torch.relu(self.linear(x))
        return x + hidden


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(2, 16)
        self.layers = nn.Sequential(Block(16), Block(16))
        self.head = nn.Linear(16, 2)

    def forward(self, points):
        features = self.layers(self.embed(points))
        return self.head(features)


points = torch.randn(256, 2)
is_inside = (points.norm(dim=1) < 1).long()
model = Classifier()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for step in range(100):
    logits = model(points)
    loss = nn.functional.cross_entropy(logits, is_inside)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step}: loss {loss.item():.3f}")
print(f"accuracy {(logits.argmax(dim=1) == is_inside).float().mean():.2f}")
