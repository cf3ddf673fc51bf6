"""MindSpore in GRAPH_MODE, in an environment that has it. Add the function breakpoint conv1/*."""

import mindspore as ms
import numpy as np
from mindspore import nn

ms.set_context(mode=ms.GRAPH_MODE)
ms.set_seed(0)


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5, pad_mode="valid")
        self.conv2 = nn.Conv2d(6, 16, 5, pad_mode="valid")
        self.conv3 = nn.Conv2d(16, 4, 3, pad_mode="valid")

    def construct(self, x):
        first = self.conv1(x)
        second = self.conv2(first)
        return self.conv3(second)


net = Net()
image = ms.Tensor(np.random.default_rng(0).random((1, 1, 32, 32), np.float32))
result = net(image)
print(result.shape)
