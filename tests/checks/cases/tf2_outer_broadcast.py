"""Targets of shape (16,) against predictions of shape (16, 1) compare every pair."""

import tensorflow as tf

tf.random.set_seed(0)
x = tf.random.normal((16, 3))
targets = tf.reduce_sum(x, axis=1)
weights = tf.Variable(tf.zeros((3, 1)))


@tf.function
def train_step():
    with tf.GradientTape() as tape:
        predictions = x @ weights
        error = predictions - targets  # expect: broadcast forward
        loss = tf.reduce_mean(tf.square(error))
    weights.assign_sub(0.1 * tape.gradient(loss, weights))
    return loss


for _ in range(20):
    loss = train_step()
print(float(loss))
