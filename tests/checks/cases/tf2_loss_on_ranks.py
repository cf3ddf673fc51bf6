"""The loss sees only integer ranks, so no gradient reaches the weights."""

import keras
import tensorflow as tf

tf.random.set_seed(0)
model = keras.layers.Dense(5)
optimizer = keras.optimizers.SGD()
x = tf.random.normal((8, 3))
wanted = tf.tile(tf.range(5.0)[None], (8, 1))

with tf.GradientTape() as tape:
    scores = model(x)
    ranks = tf.argsort(scores, axis=1)  # expect: cut-gradient forward
    loss = tf.reduce_mean(tf.square(tf.cast(ranks, tf.float32) - wanted))
gradients = tape.gradient(loss, model.trainable_variables)
optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
