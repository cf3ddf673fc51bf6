"""PyTorch, with a fault. Just press F5: one sequence is all padding, and the loss turns NaN."""

import torch
from torch import nn

torch.manual_seed(0)


class Pooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(8, 1)
        self.head = nn.Linear(8, 1)

    def forward(self, tokens, padding):
        scores = self.score(tokens).squeeze(-1)
        scores = scores.masked_fill(padding, float("-inf"))
        weights = scores.softmax(dim=-1)
        return self.head((weights[..., None] * tokens).sum(dim=1))


model = Pooling()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(200):
    padding = torch.arange(5) >= torch.tensor([[5], [3], [0 if step == 137 else 2], [4]])
    loss = model(torch.randn(4, 5, 8), padding).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
