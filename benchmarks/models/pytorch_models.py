"""Training with Adam. `own_checker` switches on the framework's."""

import torch
from torch import nn

torch.manual_seed(0)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 2)
        self.mask = nn.Transformer.generate_square_subsequent_mask(32, DEVICE)

    def forward(self, x):
        return self.blocks(x, self.mask)


def mlp():
    layers = (layer for _ in range(3) for layer in (nn.Linear(256, 256), nn.ReLU()))
    return nn.Sequential(*layers), torch.randn(256, 256)


def cnn():
    layers = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 10)), torch.randn(16, 3, 32, 32)


class GatedRnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.change = nn.Linear(384, 192), nn.Linear(384, 192)

    def forward(self, x):
        state = x[:, 0]
        for given in x.unbind(1):
            both = torch.cat([given, state], 1)
            state = state + self.gate(both).sigmoid() * (self.change(both).tanh() - state)
        return state


def distilgpt2():
    from transformers import AutoModel

    model = AutoModel.from_pretrained("distilbert/distilgpt2").train()
    model.register_forward_hook(lambda model, given, output: output.last_hidden_state)
    return model, torch.randint(50_000, (2, 64))


MODELS = {
    "gated RNN": lambda: (GatedRnn(), torch.randn(64, 8, 192)),
    "distilgpt2": distilgpt2,
    "MLP": mlp,
    "CNN": cnn,
    "transformer": lambda: (Transformer(), torch.randn(8, 32, 128)),
}


def own_checker():
    torch.autograd.set_detect_anomaly(True)


def make(mode, name, factor):
    model, x = MODELS[name]()
    model, x = model.to(DEVICE), torch.cat([x] * int(factor)).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    forward = torch.compile(model, dynamic=False) if mode == "torch.compile" else model
    if mode == "DistributedDataParallel":
        forward = nn.parallel.DistributedDataParallel(model)

    def step():
        optimizer.zero_grad()
        (forward(x) - 1).square().mean().backward()
        optimizer.step()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return step
