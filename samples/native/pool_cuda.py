"""Put breakpoints in both functions of pool_cuda.cu, and press F5 here. Its library loads late."""

import ctypes

import building
import numpy as np


def pool(image):
    run = ctypes.CDLL(building.for_cuda("pool_cuda.cu")).pool
    run.restype = ctypes.c_char_p
    pooled = np.zeros((image.shape[0] // 2, image.shape[1] // 2), np.float32)
    error = run(image.ctypes, pooled.ctypes, *image.shape)
    return f"CUDA: {error.decode()}" if error else pooled.tolist()


print(pool(np.arange(24, dtype=np.float32).reshape(4, 6) * 2))
