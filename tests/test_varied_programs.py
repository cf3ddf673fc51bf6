"""Programs that use much of TensorFlow give the same numbers when every node is looked at."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

# Takes every run node by node, and never stops.
EVERY_NODE = {"name": "*", "condition": "node.name is None"}

KERAS = """
    import sys
    import keras
    import numpy as np
    import tensorflow as tf

    rng = np.random.default_rng(0)
    tokens, labels = rng.integers(20, size=(12, 6)), rng.integers(3, size=12)
    results = {}

    def attention(x):
        x = keras.layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x, use_causal_mask=True) + x
        return keras.layers.GlobalAveragePooling1D()(keras.layers.LayerNormalization()(x))

    def convolution(x):
        x = keras.layers.BatchNormalization()(keras.layers.Conv1D(4, 3, use_bias=False)(x))
        return keras.layers.GlobalMaxPooling1D()(x)

    recurrent = lambda x: keras.layers.LSTM(4, dropout=0.2)(x)
    settings = {attention: {"jit_compile": True}, recurrent: {}, convolution: {"steps_per_execution": 2}}
    for body, options in settings.items():
        keras.utils.set_random_seed(0)
        inputs = keras.Input((6,), dtype="int32")
        outputs = keras.layers.Dense(3, "softmax")(body(keras.layers.Embedding(20, 8)(inputs)))
        model = keras.Model(inputs, outputs)
        optimizer = keras.optimizers.SGD(0.1, 0.9, clipnorm=1.0)
        model.compile(optimizer, "sparse_categorical_crossentropy", **options)
        model.fit(tokens, labels, batch_size=4, verbose=0)
        results[body.__name__] = model.predict(tokens, verbose=0)
    np.savez(sys.argv[1], **results)
"""

FUNCTIONS = """
    import sys
    import numpy as np
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    x = tf.reshape(tf.range(6.0), [3, 2]) / 7
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1.0, 2.0]), -1.0)
    writer = tf.summary.create_file_writer(sys.argv[1] + "_logs")
    w = tf.Variable(x)

    @tf.custom_gradient
    def clipped(x):
        return x * 2, lambda upstream: tf.clip_by_value(upstream, -0.5, 0.5)

    def slope(f):
        def differentiate(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = tf.reduce_sum(f(x) ** 2)
            return tape.gradient(y, x)
        return differentiate

    def dataset(x):
        total = tf.zeros([2])
        for row in tf.data.Dataset.from_tensor_slices(x).map(lambda row: row * 2).shuffle(3, seed=1):
            total = total * 2 + row
        return total

    def summary(x):
        with writer.as_default():
            return tf.cast(tf.summary.write("x", x[0, 0], step=1), tf.float32)

    def jacobian(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.sin(x)
        return tape.jacobian(y, x)

    def unused_failure(x):
        tf.gather(x, tf.shape(x)[0] + 5)
        return x

    def early_exit(x):
        for i in tf.range(10):
            if tf.reduce_sum(x) > 20:
                break
            x = x * 2
        return x

    functions = [
        slope(clipped), slope(slope(tf.tanh)), slope(tf.recompute_grad(tf.sin)), dataset, summary, jacobian,
        unused_failure, early_exit,
        slope(lambda x: tf.map_fn(tf.exp, x)),
        slope(lambda x: tf.scan(lambda a, b: a * b + 1, x)),
        slope(lambda x: tf.py_function(tf.square, [x], tf.float32)),
        lambda x: tf.vectorized_map(lambda row: tf.tensordot(row, row, 1), x),
        lambda x: tf.switch_case(tf.size(x) % 4, [lambda: x, lambda: -x, lambda: x * 3]),
        lambda x: table.lookup(tf.strings.split("a b c")),
        lambda x: tf.ragged.range([1, 3]).to_tensor(),
        lambda x: tf.sparse.sparse_dense_matmul(tf.sparse.from_dense(x), x, adjoint_a=True),
        lambda x: tf.abs(tf.signal.fft(tf.complex(x, x))),
        lambda x: w.scatter_nd_add([[2]], x[:1]) + 0,
        lambda x: tf.einsum("ij,kj->ik", x, x)[::-1, tf.newaxis, 1:],
    ]
    results = {}
    for number, function in enumerate(functions):
        results[f"compiled {number}"] = tf.function(function)(x)
        results[f"eager {number}"] = function(x) if function is not unused_failure else 0
    results["under a tape"] = slope(tf.function(early_exit))(x)

    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        mirrored = tf.Variable(1.0, aggregation=tf.VariableAggregation.MEAN)
    tf.function(lambda: strategy.run(lambda: mirrored.assign_add(2.0)))()
    results["mirrored"] = mirrored.numpy()
    np.savez(sys.argv[1], **results)
"""

SESSION = """
    import sys
    import numpy as np
    import tensorflow.compat.v1 as tf

    tf.disable_v2_behavior()
    tf.set_random_seed(0)
    is_training = tf.placeholder_with_default(False, [])
    ids = tf.sparse_placeholder(tf.int64)
    queue = tf.FIFOQueue(9, tf.float32, shapes=[[4, 2, 3]])
    fill = queue.enqueue(tf.random_normal([4, 2, 3]))
    embeddings, kernel = tf.get_variable("embeddings", [5, 3]), tf.get_variable("kernel", [3, 3])

    def cell(state, row):
        state = tf.tanh(state @ kernel + row)
        return tf.cond(is_training, lambda: tf.nn.dropout(state, rate=0.3), lambda: state)

    start = tf.nn.embedding_lookup_sparse(embeddings, ids, None)
    states = tf.scan(cell, queue.dequeue(), start, parallel_iterations=1)
    loss = tf.reduce_sum(tf.square(states))
    average = tf.train.ExponentialMovingAverage(0.5)
    with tf.control_dependencies([tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss)]):
        train = average.apply([kernel])
    mean, update_mean = tf.metrics.mean(loss)

    config = tf.ConfigProto(inter_op_parallelism_threads=1)
    with tf.Session(config=config) as sess:
        sess.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
        feed = {ids: ([[0, 0], [1, 0], [1, 1]], [1, 2, 4], [2, 2])}
        for step in range(3):
            sess.run(fill)
            sess.run([train, update_mean], feed | {is_training: step != 1})
        overridden = sess.run(loss, {states: np.ones((4, 2, 3))})
        results = sess.run({"kernel": average.average(kernel), "embeddings": embeddings, "mean": mean})
    np.savez(sys.argv[1], overridden=overridden, **results)
"""


@pytest.mark.parametrize("program", [KERAS, FUNCTIONS, SESSION], ids=["keras", "functions", "session"])
def test_node_by_node_equals_compiled(debug, run_plain, write, folder, program):
    script = write(program)
    run_plain(script, "plain")
    output = debug(script, nodes=[EVERY_NODE], args=["stepped"]).finish()
    assert [line for line in output.splitlines() if "tensordbg" in line and "tf.data" not in line] == []
    plain, stepped = np.load(folder / "plain.npz"), np.load(folder / "stepped.npz")
    for name in plain:
        assert_allclose(stepped[name], plain[name], rtol=1e-4, atol=1e-6, err_msg=name)


def test_nothing_of_the_scripts_is_kept_alive(debug, write):
    script = write("""
        import gc
        import weakref
        import tensorflow as tf

        class Model(tf.Module):
            def __init__(self):
                self.w = tf.Variable(2.0)

            @tf.function
            def __call__(self, x):
                return tf.nn.dropout(self.w * x, 0.5, seed=1)

        def with_a_function():
            model = Model()
            model(tf.ones([2]))
            return [weakref.ref(each) for each in (model, model.w)]

        def with_a_session():
            with tf.Graph().as_default() as graph, tf.compat.v1.Session() as sess:
                sess.run(tf.constant(1.0) * 2)
            return [weakref.ref(sess)]

        references = with_a_function() + with_a_session()
        gc.collect()
        print("alive:", [each() for each in references if each() is not None])
    """)
    assert "alive: []" in debug(script).finish()
    assert "alive: []" in debug(script, nodes=[EVERY_NODE]).finish()
