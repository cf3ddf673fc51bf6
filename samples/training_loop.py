"""A training loop in a tf.function. Put a breakpoint in `predict`, press F5, and hover `hidden`."""

import tensorflow as tf

tf.random.set_seed(0)
points = tf.random.normal([256, 2])
labels = tf.cast(points[:, :1] * points[:, 1:] > 0, tf.float32)

w1 = tf.Variable(tf.random.normal([2, 16]), name="w1")
w2 = tf.Variable(tf.random.normal([16, 1], stddev=0.1), name="w2")


def predict(x):
    hidden = tf.nn.relu(x @ w1)
    hidden = tf.nn.dropout(hidden, rate=0.1)
    return hidden @ w2


@tf.function
def train_step(x, y):
    with tf.GradientTape() as tape:
        logits = predict(x)
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(y, logits))
    for weight, gradient in zip([w1, w2], tape.gradient(loss, [w1, w2]), strict=True):
        weight.assign_sub(0.5 * gradient)
    return loss


for step in range(50):
    loss = train_step(points, labels)
    if step % 10 == 9:
        print(f"step {step}: loss = {loss:.3f}")
