"""An identical pair puts zero under a square root: the loss is finite, its gradient is not."""

import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)


class Distance(keras.layers.Layer):
    def call(self, left, right):
        squared = tf.reduce_sum(tf.square(left - right), axis=1, keepdims=True)
        return tf.sqrt(squared)  # expect: nonfinite backward


encoder = keras.layers.Dense(4, name="encoder")
left, right = keras.Input((6,)), keras.Input((6,))
model = keras.Model([left, right], Distance()(encoder(left), encoder(right)))
model.compile(optimizer="sgd", loss="mse")

a, b = np.random.randn(2, 32, 6).astype("float32")
b[19] = a[19]
history = model.fit([a, b], np.ones((32, 1), "float32"), batch_size=8, shuffle=False, verbose=0)
print(history.history["loss"][-1])
