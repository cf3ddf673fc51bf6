"""Put a breakpoint in the inner loop of pool_pytorch.cc, and press F5 here. Then watch `out,rows,columns`."""

import building
import torch

torch.ops.load_library(building.for_pytorch("pool_pytorch.cc"))


def features(image):
    brighter = image * 2
    return torch.ops.samples.pool(brighter)


print(features(torch.arange(24.0).reshape(4, 6)).tolist())
