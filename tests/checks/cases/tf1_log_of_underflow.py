"""A hand-written cross-entropy takes the log of a probability that underflowed to zero."""

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
rng = np.random.default_rng(0)
x = tf.placeholder(tf.float32, [None, 4], name="x")
labels = tf.placeholder(tf.float32, [None, 3], name="labels")
weights = tf.Variable(rng.normal(size=(4, 3)).astype("float32"), name="weights")
probabilities = tf.nn.softmax(tf.matmul(x, weights), name="probabilities")
log_probabilities = tf.log(probabilities)  # expect: nonfinite forward
loss = -tf.reduce_mean(labels * log_probabilities, name="loss")
train = tf.train.GradientDescentOptimizer(0.1).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for step in range(6):
        batch = rng.normal(size=(8, 4)) * (255 if step == 3 else 1)
        value, _ = sess.run([loss, train], {x: batch, labels: np.eye(3)[rng.integers(3, size=8)]})
print(value)
