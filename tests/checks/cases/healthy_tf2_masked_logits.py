"""Healthy: illegal moves get -inf logits, which are also returned to the caller."""

import numpy as np
import tensorflow as tf

tf.random.set_seed(0)
weights = tf.Variable(tf.random.normal((4, 5)))
legal = tf.constant([[True, True, False, True, False]] * 3)


@tf.function
def train_step(states):
    with tf.GradientTape() as tape:
        logits = tf.where(legal, states @ weights, -np.inf)
        loss = -tf.reduce_mean(tf.nn.softmax(logits)[:, 0])
    weights.assign_sub(0.1 * tape.gradient(loss, weights))
    return loss, logits


for _ in range(5):
    loss, logits = train_step(tf.random.normal((3, 4)))
print(float(loss))
