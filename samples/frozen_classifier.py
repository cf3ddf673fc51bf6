"""Trains an image classifier, freezes it to a .pb, then loads and runs that file.

The loaded graph has no Python source. Add a node breakpoint on `loaded/*Conv2D` and press F5:
the stop opens a listing of the graph, which takes breakpoints like any other file.
"""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
rng = np.random.default_rng(0)


def striped_images(count):
    """Class 0 has horizontal stripes, and class 1 vertical ones."""
    classes = rng.integers(2, size=count)
    stripes = np.tile(np.arange(8) % 2, (8, 1))
    pictures = np.where(classes[:, None, None], stripes, stripes.T) + rng.normal(0, 0.3, (count, 8, 8))
    return pictures[..., None], classes


def train_and_freeze():
    images = tf.placeholder(tf.float32, [None, 8, 8, 1], name="images")
    classes = tf.placeholder(tf.int64, [None])
    filters = tf.Variable(rng.normal(0, 0.5, (3, 3, 1, 4)), dtype=tf.float32, name="filters")
    weights = tf.Variable(rng.normal(0, 0.5, (4, 2)), dtype=tf.float32, name="weights")
    maps = tf.nn.relu(tf.nn.conv2d(images, filters, 1, "VALID"))
    logits = tf.reduce_mean(maps, [1, 2]) @ weights
    tf.nn.softmax(logits, name="probabilities")
    train = tf.train.AdamOptimizer(0.05).minimize(tf.losses.sparse_softmax_cross_entropy(classes, logits))
    with tf.Session() as sess:
        sess.run(tf.global_variables_initializer())
        for _ in range(30):
            sess.run(train, dict(zip([images, classes], striped_images(32), strict=True)))
        return tf.graph_util.convert_variables_to_constants(sess, sess.graph_def, ["probabilities"])


with tempfile.TemporaryDirectory() as folder:
    file = Path(folder, "classifier.pb")
    file.write_bytes(train_and_freeze().SerializeToString())
    frozen = tf.GraphDef.FromString(file.read_bytes())

with tf.Session(graph=tf.Graph()) as sess:
    tf.import_graph_def(frozen, name="loaded")
    pictures, truth = striped_images(20)
    probabilities = sess.run("loaded/probabilities:0", {"loaded/images:0": pictures})
print(f"accuracy = {np.mean(probabilities.argmax(axis=1) == truth):.2f}")
