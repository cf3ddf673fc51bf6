"""Training steps in PyTorch, each made from a width."""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(width):
    layers = [[nn.Linear(width, width), nn.ReLU(), nn.Dropout(0.1)] for _ in range(3)]
    return nn.Sequential(*(layer for block in layers for layer in block)), torch.randn(width, width)


def transformer(width):
    block = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
    return nn.TransformerEncoder(block, 2), torch.randn(4, 16, width)


def training_step(model, x, wrap=lambda model: model):
    optimizer, forward = torch.optim.SGD(model.parameters(), 0.001), wrap(model)

    def step():
        optimizer.zero_grad()
        (forward(x) - 1).square().mean().backward()
        optimizer.step()

    return step


def inference(model, x):
    return torch.no_grad()(lambda: model(x))


MAKERS = {
    "PyTorch eager": lambda width: training_step(*mlp(width)),
    "PyTorch eager, transformer": lambda width: training_step(*transformer(width)),
    "PyTorch inference": lambda width: inference(*mlp(width)),
    "torch.compile": lambda width: training_step(*mlp(width), torch.compile),
}


def make(name, width):
    return MAKERS[name](int(width))
