"""As in `pytorch_faults`."""

PRELUDE = """
import contextlib
import keras, numpy as np, tensorflow as tf
v1 = tf.compat.v1
keras.utils.set_random_seed(0)
x = tf.random.normal((6, 4))
w = tf.Variable(tf.fill((4, 3), 0.1), name="w")
def train(loss_of):
    with tf.GradientTape() as tape:
        loss = loss_of()
    w.assign_sub(0.1 * tape.gradient(loss, w))
@contextlib.contextmanager
def session(is_version_1=True):
    v1.disable_control_flow_v2() if is_version_1 else None
    with tf.Graph().as_default(), v1.Session() as sess:
        v1.set_random_seed(1)
        yield sess
    v1.enable_control_flow_v2()
"""

FAULTS = {
    "seeded dropout, in a later step": """
        @tf.function
        def step():
            def loss_of():
                kept = tf.exp(x @ w) * tf.nn.dropout(tf.ones((6, 3)), 0.01)
                return tf.reduce_mean(tf.math.log(kept))  # expect: nonfinite forward
            train(loss_of)
            tf.print("stepped", output_stream=__import__("sys").stdout)
        for _ in range(40):
            step()
        print(tf.random.uniform([2]).numpy())
        # says: Log of 0 gives -Inf in 1 of 18
    """,
    "a mean that overflows too": """
        @tf.function
        def score():
            powers = tf.exp(x * 0 + [88.0, 88, 88, 89])  # expect: nonfinite forward
            return tf.reduce_mean(powers)
        score()
        # says: Exp of 89 gives Inf
    """,
    "a mean that overflows beside a mask and another row's Inf": """
        powers = tf.exp([[88.0, 88, 88, 0], [89, 0, 0, 0]])
        means = tf.reduce_mean(tf.where(powers == 1, np.inf, powers), 1)  # expect: nonfinite forward
        print(means[0].numpy())
        # says: Mean of f32[2,4]
    """,
    "a spoiled weight that an eager op reads itself": """
        for gap in (1.0, 0.0, 1.0):
            train(lambda: tf.reduce_sum(tf.sqrt(gap * w)))  # expect: nonfinite backward
            print(tf.add(w, 1).numpy(), tf.add_n([w, w]).numpy())
        # says: the gradient of Sqrt at 0 is infinite
    """,
    "in a while, through a TensorArray": """
        @tf.function
        def unroll():
            rows, h = tf.TensorArray(tf.float32, 5), x[0]
            for t in tf.range(5):
                h = tf.where(h > 100, tf.sqrt(-tf.abs(h)), h)
                rows = rows.write(t, h / tf.cast(t - 3, tf.float32))  # expect: nonfinite forward
            return tf.reduce_sum(rows.stack())
        unroll()
        # says: and 0 gives
        # top: iteration 3
    """,
    "in a py_function": """
        def reward(y):
            print("called")
            return tf.math.log(y - y)  # expect: nonfinite forward
        tf.function(lambda: tf.reduce_sum(tf.py_function(reward, [x], tf.float32)))()
        # says: Log of 0 gives -Inf
    """,
    "in a numpy_function": """
        @tf.function
        def step():
            reward = tf.numpy_function(lambda y: np.sqrt(y), [x], tf.float32)  # expect: nonfinite forward
            return tf.reduce_sum(reward)
        step()
        # says: PyFunc of -
    """,
    "in a Dataset.map, under fit": """
        features = np.random.rand(40, 4).astype("float32")
        features[23] = 0.5
        def standardise(row):
            return (row - 0.5) / tf.math.reduce_std(row)  # expect: nonfinite forward
        rows = tf.data.Dataset.from_tensor_slices(features).shuffle(40).map(standardise)
        batches = rows.shuffle(8).batch(8).map(lambda batch: (batch * 2, tf.ones((8, 1)))).prefetch(1)
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(batches, shuffle=False, verbose=0)
        print([each.numpy()[0] for each in rows.map(lambda row: tf.where(row > -9, row, 0)).take(3)])
        # says: RealDiv of 0 and 0 gives NaN in 4 of 4
    """,
    "in a Dataset.map, eagerly": """
        counts = tf.data.Dataset.from_tensor_slices(tf.range(7.0, -2.0, -1))
        logs = counts.map(lambda n: tf.math.log(n))  # expect: nonfinite forward
        for batch in logs.batch(4):
            train(lambda: tf.reduce_sum(batch * w[0, 0]))
        # says: Log of 0
    """,
    "a row of the data, under fit": """
        features = np.ones((16, 4), "float32")
        features[11, 3] = np.nan
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(features, np.ones(16), batch_size=8, shuffle=False, verbose=0)  # expect: nonfinite forward
        # says: the data that the pipeline maps holds NaN in 1 of 64 elements, first at [11, 3], in row 11
    """,
    "gradients that are still bad at scale 1": """
        optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=8.0)
        optimizer.build([w])
        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.sqrt(x @ w * 0))  # expect: nonfinite backward
                scaled = optimizer.scale_loss(loss)
            optimizer.apply([tape.gradient(scaled, w)], [w])
        for count in range(6):
            step()
        # says: a gradient that is applied
        # step: 3
    """,
    "Adam without an epsilon": """
        optimizer = keras.optimizers.Adam(epsilon=0.0)
        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum((x @ w)[:, 0])
            optimizer.apply([tape.gradient(loss, w)], [w])  # expect: nonfinite update
        step()
        # says: of 0 and 0 gives NaN
    """,
    "gradient accumulation": """
        total = tf.Variable(tf.zeros_like(w), trainable=False, name="total")
        @tf.function
        def accumulate(gap):
            with tf.GradientTape() as tape:
                squares = tf.square(w - tf.stop_gradient(w) + gap)
                loss = tf.reduce_sum(squares) ** 0.5  # expect: nonfinite backward
            total.assign_add(tape.gradient(loss, w))
        for gap in (1.0, 0.0, 1.0):
            accumulate(tf.constant(gap))
        # says: reaches the variable total
    """,
    "under XLA, in half precision": """
        @tf.function(jit_compile=True)
        def energy(a):
            return tf.cast(a * 1e6, tf.float16)  # expect: nonfinite forward
        energy(x)
        # says: float16 ends at 65504
    """,
    "eager, backward": """
        def loss_of():
            return tf.reduce_sum(tf.sqrt(tf.nn.relu(x @ w) * 0 + w[0] - 0.1))  # expect: nonfinite backward
        train(loss_of)
        # says: the gradient of Sqrt at 0 is infinite
    """,
    "eager, a discarded branch": """
        def loss_of():
            logs = tf.math.log(w - w[0, 0] * tf.constant([1.0, 0, 0]))  # expect: nonfinite forward
            return tf.reduce_sum(tf.where(logs > -9, logs, 0))
        train(loss_of)
        # says: That result is discarded
    """,
    "eager, around a compiled function": """
        @tf.function
        def angle(y):
            return tf.acos(y)  # expect: nonfinite backward
        train(lambda: tf.reduce_sum(angle(w * 10)))
        # says: the gradient of Acos
    """,
    "a Session that fetches only its step": """
        with session() as sess:
            u = v1.get_variable("u", [8], initializer=v1.ones_initializer(), use_resource=False)
            kept = u * tf.nn.dropout(tf.ones(8), 0.02)
            roots = tf.sqrt(kept)  # expect: nonfinite backward
            step = v1.train.AdamOptimizer().minimize(tf.reduce_sum(roots))
            sess.run(v1.global_variables_initializer())
            for _ in range(40):
                sess.run(step)
            print(sess.run([u, kept]))
        # says: the gradient of Sqrt at 0 is infinite in 1 of 8
    """,
    "a Session's loop": """
        with session() as sess:
            u = tf.Variable(5.0)
            def body(n, h):
                return n + 1, tf.math.log(h)  # expect: nonfinite forward
            last = tf.while_loop(lambda n, h: n < 6, body, [0, u.assign_add(1.0)])[1]
            sess.run(u.initializer)
            sess.run(last)
            print(sess.run(u))
        # says: Log of -0.5392 gives NaN
        # top: iteration 3
    """,
    "a Session's function": """
        with session(is_version_1=False) as sess:
            given = v1.placeholder(tf.float32, [3])
            inverse = 1 / given  # expect: nonfinite forward
            result = tf.cond(given[0] > 0, lambda: inverse * 0, lambda: given)
            sess.run(result, {given: [1, 0, 2]})
        # says: reaches the fetch
    """,
    "a Session's feed": """
        with session() as sess:
            prices = v1.placeholder(tf.float32, [None, 2], name="prices")  # expect: nonfinite forward
            sess.run(tf.reduce_sum(prices * [1, 0]), {prices: [[1, 2], [3, np.inf]]})
        # says: the input prices holds Inf in 1 of 4 elements, first at [1, 1], in row 1
    """,
    "a label past the classes": """
        tf.function(lambda labels: tf.one_hot(labels, 3))(tf.constant([0, -1, 3]))  # expect: index forward
        # says: has the index 3 where 2 is the highest
    """,
    "a cast cuts the gradient in a graph": """
        v = tf.Variable(1.0)
        @tf.function
        def step():
            with tf.GradientTape() as tape:
                whole = tf.cast(x @ w, tf.int32)  # expect: cut-gradient forward
                loss = tf.reduce_sum(tf.cast(whole, tf.float32)) * v
            return tape.gradient(loss, [v, w])[0]
        step()
        # says: depends on w only
    """,
}

HEALTHY = {
    "masks, pairs and stops that are meant": """
        best = tf.Variable(np.inf)
        def loss_of():
            y = x @ w
            pairs = y[:, 0, None] - y[:, 0]
            straight = y + tf.stop_gradient(tf.round(y) - y)
            masked = tf.where([False, True, True], tf.nn.dropout(y, 0.1), -np.inf)
            best.assign(best)
            return tf.reduce_logsumexp(masked) + tf.reduce_mean(pairs) + tf.reduce_sum(straight)
        for step in (train, tf.function(train)) * 3:
            step(loss_of)
        print(w.numpy().tolist(), best.numpy(), float(tf.math.divide_no_nan(1.0, 0.0)))
    """,
}
