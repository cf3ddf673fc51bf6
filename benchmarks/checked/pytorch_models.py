"""Training with Adam. `own_checker` switches on the framework's."""

import torch
from torch import nn

torch.manual_seed(0)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 2)
        self.mask = nn.Transformer.generate_square_subsequent_mask(32)

    def forward(self, x):
        return self.blocks(x, self.mask)


def mlp():
    layers = (layer for _ in range(3) for layer in (nn.Linear(256, 256), nn.ReLU()))
    return nn.Sequential(*layers), torch.randn(256, 256)


def cnn():
    layers = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 10)), torch.randn(16, 3, 32, 32)


MODELS = {"MLP": mlp, "CNN": cnn, "transformer": lambda: (Transformer(), torch.randn(8, 32, 128))}


def own_checker():
    torch.autograd.set_detect_anomaly(True)


def make(mode, name, factor):
    model, x = MODELS[name]()
    x = torch.cat([x] * int(factor))
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    forward = torch.compile(model, dynamic=False) if mode == "torch.compile" else model

    def step():
        optimizer.zero_grad()
        (forward(x) - 1).square().mean().backward()
        optimizer.step()

    return step
