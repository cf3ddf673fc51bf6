"""Fits y = k * x with a TensorFlow 1 graph. Put a breakpoint on the y_hat line and press F5."""

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()

x = tf.placeholder(tf.float32, [None], name="x")
y = tf.placeholder(tf.float32, [None], name="y")
k = tf.Variable(0.5, name="k")

y_hat = tf.multiply(k, x, name="y_hat")
sse = tf.reduce_sum(tf.square(y - y_hat), name="sse")
train = tf.train.GradientDescentOptimizer(0.01).minimize(sse)

rng = np.random.default_rng(0)
xs = rng.uniform(-1, 1, 100)
ys = 3 * xs + rng.normal(0, 0.1, 100)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for step in range(10):
        loss, _ = sess.run([sse, train], {x: xs, y: ys})
        print(f"step {step}: sse = {loss:.3f}")
    print(f"k = {sess.run(k):.3f}")
