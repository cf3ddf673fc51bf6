"""As `pytorch_models`."""

import atexit
import shutil
import tempfile

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
HAS_GPU = bool(tf.config.list_physical_devices("GPU"))
tf.random.set_seed(0)


def mlp(x, weight):
    for n in range(3):
        x = tf.nn.relu(x @ weight(f"w{n}", 256, 256) + weight(f"b{n}", 256))
    return x


def cnn(x, weight):
    for n, channels in enumerate((3, 32)):
        x = tf.nn.relu(tf.nn.conv2d(x, weight(f"w{n}", 3, 3, channels, 32), 1, "VALID") + weight(f"b{n}", 32))
    return tf.reduce_mean(x, (1, 2)) @ weight("head", 32, 10)


def transformer(x, weight):
    def normal(x):
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-5)

    for n in range(2):
        q, k, v = (tf.einsum("bti,ihd->bhtd", x, weight(f"{each}{n}", 128, 4, 32)) for each in "qkv")
        scores = tf.where(np.tri(32, dtype=bool), tf.matmul(q, k, transpose_b=True) / 32**0.5, -np.inf)
        x = normal(x + tf.einsum("bhtd,hdo->bto", tf.nn.softmax(scores) @ v, weight(f"o{n}", 4, 32, 128)))
        x = normal(x + tf.nn.relu(x @ weight(f"up{n}", 128, 512)) @ weight(f"down{n}", 512, 128))
    return x


def gated_rnn(x, weight):
    state = x[:, 0]
    for given in tf.unstack(x, axis=1):
        both = tf.concat([given, state], 1)
        state += tf.sigmoid(both @ weight("gate", 384, 192)) * (
            tf.tanh(both @ weight("change", 384, 192)) - state
        )
    return state


MODELS = {
    "gated RNN": (gated_rnn, (64, 8, 192)),
    "MLP": (mlp, (256, 256)),
    "CNN": (cnn, (16, 32, 32, 3)),
    "transformer": (transformer, (8, 32, 128)),
}


def own_checker():
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    tf.debugging.experimental.enable_dump_debug_info(folder, "CURT_HEALTH")


def make(mode, name, factor):
    (model, (rows, *rest)), weights = MODELS[name], {}
    shape = (rows * int(factor), *rest)
    batch = np.random.default_rng(0).normal(size=shape).astype("float32")

    def weight(name, *shape):
        if name not in weights:
            weights[name] = tf.Variable(tf.random.normal(shape, stddev=0.05))
        return weights[name]

    def loss_of(x):
        return tf.reduce_mean(tf.square(model(x, weight) - 1))

    if mode == "Session":
        with tf.Graph().as_default():
            x, session = v1.placeholder(tf.float32, shape), v1.Session()
            train = v1.train.AdamOptimizer(1e-4).minimize(loss_of(x))
            session.run(v1.global_variables_initializer())
        return lambda: session.run(train, {x: batch})

    def update(x):
        with tf.GradientTape() as tape:
            loss = loss_of(x)
        adam.apply(tape.gradient(loss, list(weights.values())), list(weights.values()))
        return loss

    x, adam = tf.constant(batch), keras.optimizers.Adam(1e-4)
    update(x)
    step = tf.function(update) if mode == "tf.function" else update
    return lambda: (step(x), tf.test.experimental.sync_devices()) if HAS_GPU else step(x)
