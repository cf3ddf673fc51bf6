"""PyTorch. Folds a batch norm into its convolution. `tensordbg diff` then says whether that was done right.

tensordbg check --record plain --record-runs all fold_batch_norm.py plain
tensordbg check --record right --record-runs all fold_batch_norm.py right
tensordbg check --record wrong --record-runs all fold_batch_norm.py wrong
tensordbg diff plain right
tensordbg diff plain wrong
"""

import sys

import torch
from torch import nn

torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3)
        self.conv, self.norm = nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)
        self.head = nn.Linear(4, 2)

    def forward(self, images):
        maps = torch.relu(self.stem(images))
        maps = self.conv(maps)
        maps = self.norm(maps)
        return self.head(torch.relu(maps).mean((2, 3)))


def fold(net, is_right):
    conv, norm = net.conv, net.norm
    scale = norm.weight / torch.sqrt(norm.running_var + norm.eps)
    # The scale is for each output channel. With as many input channels, the wrong axis raises no error.
    conv.weight = nn.Parameter(conv.weight * scale.view((4, 1, 1, 1) if is_right else (1, 4, 1, 1)))
    conv.bias = nn.Parameter((conv.bias - norm.running_mean) * scale + norm.bias)
    net.norm = nn.Identity()


net, images, how = Net().eval(), torch.randn(2, 3, 8, 8), (sys.argv[1:] or ["plain"])[0]
# As if it had been trained.
net.norm.running_mean, net.norm.running_var = torch.randn(4), torch.rand(4) + 0.1
with torch.no_grad():
    if how != "plain":
        fold(net, is_right=how == "right")
    print(net(images))
