"""As `pytorch_models`. MindSpore has no checker for the CPU."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops

ms.set_seed(0)


class Transformer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.blocks = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 2)
        self.mask = ms.Tensor(np.triu(np.full((32, 32), -np.inf, np.float32), 1))

    def construct(self, x):
        return self.blocks(x, self.mask)


class GatedRnn(nn.Cell):
    def __init__(self):
        super().__init__()
        self.gate, self.change = nn.Dense(384, 192), nn.Dense(384, 192)

    def construct(self, x):
        state = x[:, 0]
        for given in x.unbind(1):
            both = ops.cat([given, state], 1)
            state = state + self.gate(both).sigmoid() * (self.change(both).tanh() - state)
        return state


class Loss(nn.Cell):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def construct(self, x):
        return (self.model(x) - 1).square().mean()


def cnn():
    layers = [each for size in (3, 32) for each in (nn.Conv2d(size, 32, 3, pad_mode="valid"), nn.ReLU())]
    return nn.SequentialCell(*layers, nn.AvgPool2d(28), nn.Flatten(), nn.Dense(32, 10)), (16, 3, 32, 32)


MODELS = {
    "gated RNN": lambda: (GatedRnn(), (64, 8, 192)),
    "MLP": lambda: (
        nn.SequentialCell([e for _ in range(3) for e in (nn.Dense(256, 256), nn.ReLU())]),
        (256, 256),
    ),
    "CNN": cnn,
    "transformer": lambda: (Transformer(), (8, 32, 128)),
}


def own_checker():
    pass


def make(mode, name, factor):
    ms.set_context(mode=ms.GRAPH_MODE if "graph" in mode else ms.PYNATIVE_MODE)
    model, (rows, *rest) = MODELS[name]()
    x = ms.Tensor(np.random.default_rng(0).standard_normal((rows * int(factor), *rest), np.float32))
    train = nn.TrainOneStepCell(Loss(model), nn.Adam(model.trainable_params(), 1e-4)).set_train()
    return lambda: (train(x).asnumpy(), ms.graph.api._pynative_executor.sync())
