"""Training steps in TensorFlow, each made from a width."""

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
tf.random.set_seed(0)


def loss_of(x, weights):
    for weight in weights:
        x = tf.nn.dropout(tf.nn.relu(x @ weight), 0.1)
    return tf.reduce_mean(tf.square(x - 1))


def tape_step(width, wrap):
    weights = [tf.Variable(tf.random.normal([width, width], stddev=0.1)) for _ in range(3)]
    x = tf.random.normal([width, width])

    def step(x):
        with tf.GradientTape() as tape:
            loss = loss_of(x, weights)
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.001 * gradient)

    compiled = wrap(step)
    return lambda: compiled(x)


def session_step(width):
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [None, width])
        weights = [v1.get_variable(f"w{n}", [width, width]) for n in range(3)]
        train = v1.train.GradientDescentOptimizer(0.001).minimize(loss_of(x, weights))
        session = v1.Session()
        session.run(v1.global_variables_initializer())
    batch = np.ones((width, width), "float32")
    return lambda: session.run(train, {x: batch})


def keras_epoch(width):
    layers = [[keras.layers.Dense(width, "relu"), keras.layers.Dropout(0.1)] for _ in range(3)]
    model = keras.Sequential([keras.Input((width,)), *(layer for pair in layers for layer in pair)])
    model.compile("adam", "mse")
    batch = tf.ones((width, width))
    batches = tf.data.Dataset.from_tensors((batch, batch)).repeat(40)
    return lambda: model.fit(batches, shuffle=False, verbose=0)


def any_batch_size(width):
    return lambda step: tf.function(step, input_signature=[tf.TensorSpec([None, width])])


MAKERS = {
    "Session": session_step,
    "tf.function": lambda width: tape_step(width, tf.function),
    "tf.function, any batch size": lambda width: tape_step(width, any_batch_size(width)),
    "Keras fit": keras_epoch,
    "TensorFlow eager": lambda width: tape_step(width, lambda step: step),
}


def make(name, width):
    return MAKERS[name](int(width))
