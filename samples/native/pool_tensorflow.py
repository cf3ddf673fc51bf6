"""Put a breakpoint in the inner loop of pool_tensorflow.cc, and press F5 here. Then hover over `image`."""

import building
import tensorflow as tf

ops = tf.load_op_library(building.for_tensorflow("pool_tensorflow.cc"))


@tf.function
def features(image):
    brighter = image * 2
    return ops.sample_pool(brighter)


print(features(tf.reshape(tf.range(24.0), (4, 6))).numpy().tolist())
