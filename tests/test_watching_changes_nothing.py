"""The same script, with and without the debugger."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

TRAINING = """
    import sys
    import keras
    import numpy as np
    import tensorflow as tf

    weights = {}
    data = np.random.default_rng(0).normal(size=(44, 8)).astype("float32")
    batches = [data[start : start + 8] for start in range(0, 44, 8)]

    def loss_of(x, w):
        hidden = tf.nn.dropout(tf.nn.relu(x @ w), 0.5)  # @dropout
        return tf.reduce_mean(tf.square(hidden - 1))

    def descend(x, w):
        with tf.GradientTape() as tape:
            loss = loss_of(x, w)
        w.assign_sub(0.1 * tape.gradient(loss, w))

    varying = tf.function(descend, reduce_retracing=True)
    for name, step in {"eager": descend, "function": tf.function(descend), "varying": varying}.items():
        tf.random.set_seed(1)
        w = tf.Variable(tf.random.normal([8, 8]))
        for x in batches * 2:
            step(tf.constant(x), w)  # @step
        weights[name] = w.numpy()

    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.5)])
    model.compile("adam", "mse")
    model.fit(data, data, batch_size=8, epochs=2, verbose=0)
    weights["keras"] = model.get_weights()[0]
    model.export(sys.argv[1] + "_model", verbose=False)
    model.save(sys.argv[1] + ".keras")

    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as sess:
        v1.set_random_seed(1)
        fed = v1.placeholder(tf.float32, [None, 8])
        w = v1.get_variable("w", [8, 8])
        train = v1.train.AdamOptimizer(0.1).minimize(loss_of(fed, w))
        sess.run(v1.global_variables_initializer())
        for x in batches * 2:
            sess.run(train, {fed: x})  # @run
        weights["session"] = sess.run(w)
        v1.train.Saver().save(sess, sys.argv[1] + "_checkpoint")
        weights["graph"] = np.frombuffer(graph.as_graph_def().SerializeToString(deterministic=True), "uint8")
    np.savez(sys.argv[1], **weights)
"""


def test_seeded_training_with_dropout(debug, run_plain, write, folder):
    script = write(TRAINING)
    run_plain(script, "plain")
    plain = np.load(folder / "plain.npz")

    # Python stops, a look at everything in sight, and a node breakpoint that means no node.
    d = debug(
        script,
        {"line": "step", "hitCondition": "%5"},
        {"line": "run", "hitCondition": "2"},
        nodes=["nowhere"],
        args=["watched"],
    )
    for _ in d.stops():
        assert "w" in d.scope("Locals")
        assert d.text("w * 2").startswith("f32[8,8] ∈[")
    watched = np.load(folder / "watched.npz")
    for name in plain:
        assert_array_equal(watched[name], plain[name], err_msg=name)

    # Each kind of run goes compiled, then node by node, then compiled again.
    d = debug(
        script,
        {"line": "step", "hitCondition": "%3"},
        {"line": "run", "hitCondition": "%3"},
        args=["stepped"],
    )
    runs = collections.Counter()
    for _ in d.stops():
        while "Outputs" not in d.scopes():
            d.go("stepIn")
        runs[d.scope("Run")["of"]] += 1
        d.break_on_nodes({"name": "sequential*dropout*/SelectV2", "condition": "run % 2"})
    assert runs == {"eager code": 4, "descend": 8, "one_step_on_data": 6, "Session.run": 4}
    stepped = np.load(folder / "stepped.npz")
    for name in plain:
        assert_allclose(stepped[name], plain[name], atol=1e-5, err_msg=name)

    loader = write(
        """
        import sys
        import keras
        import tensorflow as tf

        x = tf.ones([1, 8])
        loaded = tf.saved_model.load("stepped_model")
        served = loaded.serve(x)
        print(bool(tf.reduce_all(served == keras.models.load_model("stepped.keras")(x))))
        with tf.Graph().as_default(), tf.compat.v1.Session() as sess:
            saver = tf.compat.v1.train.import_meta_graph("stepped_checkpoint.meta")
            saver.restore(sess, "stepped_checkpoint")
            print(sess.run("w/Read/ReadVariableOp:0").shape, "tensordbg" in sys.modules)
        """,
        "load.py",
    )
    assert run_plain(loader) == "True\n(8, 8) False\n"
    for saved in ("stepped_model/saved_model.pb", "stepped_checkpoint.meta"):
        assert b"tensordbg_" not in (folder / saved).read_bytes()


DRAWS = """
    import tensorflow as tf

    def draws(shape):
        return [
            tf.random.uniform(shape),
            tf.random.normal(shape, dtype=tf.float64),
            tf.random.truncated_normal(shape),
            tf.random.uniform(shape, 0, 1000, tf.int64),
            tf.random.uniform(shape, dtype=tf.float16, seed=7),
        ]

    def in_a_loop(n):
        def body(i, total):
            extra = tf.cond(tf.equal(i % 2, 0), lambda: tf.random.uniform([i + 1])[-1], lambda: 0.0)
            return i + 1, total * 2 + extra
        return tf.while_loop(lambda i, total: i < n, body, [0, 0.0], parallel_iterations=1)[1]

    inner = tf.function(lambda: tf.random.normal([2]))
    generator = tf.random.Generator.from_seed(3)
    iterator = iter(tf.data.Dataset.range(100))
    calls = tf.Variable(0)

    def effects(n):
        calls.assign_add(1)
        tf.numpy_function(lambda: print("called"), [], [])
        return [next(iterator), calls + 0, generator.normal([2])]

    seed = lambda n: tf.stack([n, n])
    functions = [
        tf.function(lambda n: draws([3])),
        tf.function(lambda n: draws([n])),
        tf.function(in_a_loop),
        tf.function(lambda n: [inner(), inner()]),
        tf.function(lambda n: [tf.random.categorical([[0.0] * 50], 3), tf.random.shuffle(tf.range(9))]),
        tf.function(lambda n: tf.random.stateless_uniform([3], seed(n)), jit_compile=True),
        tf.function(lambda n: generator.uniform([3]), jit_compile=True),
        tf.function(effects),
        lambda n: tf.random.uniform([2], seed=5),
    ]
    for function in functions:
        for restart in range(2):
            tf.random.set_seed(1)
            for n in range(1, 6):
                argument = tf.constant(n)
                drawn = function(argument)  # @call
                print([each.numpy().tolist() for each in tf.nest.flatten(drawn)])

    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.Session() as sess:
        v1.set_random_seed(1)
        size = v1.placeholder(tf.int32, [])
        batch = v1.data.make_one_shot_iterator(tf.data.Dataset.range(9).shuffle(9, seed=2)).get_next()
        count = v1.get_variable("count", initializer=0)
        skipped = tf.cond(size < 0, lambda: count.assign_add(100), lambda: count.assign_add(1))
        fetches = [draws([size]), in_a_loop(size), tf.random.shuffle(tf.range(size + 3)), batch, skipped]
        sess.run(count.initializer)
        for n in range(1, 6):
            drawn = sess.run(fetches, {size: n})  # @run
            print([each.tolist() for each in tf.nest.flatten(drawn)])
"""


@pytest.mark.parametrize("stepped", ["n in (3, 4)", "n in (1, 4)"])
def test_stepping_changes_no_draw_and_repeats_no_effect(debug, run_plain, write, stepped):
    script = write(DRAWS)
    d = debug(script, {"line": "call", "condition": stepped}, {"line": "run", "condition": stepped})
    entered = 0
    for _ in d.stops():
        while "Outputs" not in d.scopes():
            d.go("stepIn")
        entered += 1
    assert entered == 2 * (9 * 2 + 1)
    assert d.stdout.split("\n") == run_plain(script).split("\n")


def test_a_run_that_cannot_be_stepped_safely_says_so(debug, run_plain, write):
    script = write("""
        import tensorflow as tf

        tf.random.set_seed(1)

        @tf.function
        def shuffled(n):
            return tf.random.shuffle(tf.range(n))

        for n in range(5, 8):
            size = tf.constant(n)
            result = shuffled(size)  # @call
            print(result.numpy())
    """)
    d = debug(script, {"line": "call", "hitCondition": "2"})
    d.stop()
    assert d.go("stepIn")["name"] == "<module>"
    output = d.finish()
    assert (
        "Cannot stop inside shuffled: that would change the numbers that its seeded RandomShuffle draws"
        in output
    )
    assert all(line in output for line in run_plain(script).splitlines())
