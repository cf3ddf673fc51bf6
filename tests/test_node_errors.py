"""An op that raises stops on its node, with its inputs. Nothing is armed unless a test says so."""

import textwrap

import pytest

# Each case fails on a thread of its own, so that one process serves them all.
FOOTER = """
import threading
for case in [value for name, value in list(globals().items()) if name.startswith("case_")]:
    thread = threading.Thread(target=case)
    thread.start()
    thread.join()
"""


def next_failure(d, marker):
    top = d.go() if d.stopped else d.stop()
    assert (d.stopped["reason"], top["line"]) == ("exception", d.script.line(marker)), top
    return d.node, d.scope("Inputs")


def description(d):
    return d.request("exceptionInfo", threadId=d.stopped["threadId"])["description"]


@pytest.mark.parametrize("nodes", [[], [{"name": "*", "condition": "False"}]], ids=["compiled", "stepped"])
@pytest.mark.xdist_group("tensorflow 1")
def test_session(d, nodes):
    script = d.write_script(
        "import tensorflow.compat.v1 as tf\ntf.disable_v2_behavior()\n",
        """
        def case_shapes():
            with tf.Graph().as_default(), tf.Session() as sess:
                a = tf.placeholder(tf.float32, [None], name="a")
                w = tf.Variable([1.0, 2.0], name="w")
                doubled = a * 2  # @doubled
                loss = tf.square(tf.add(doubled, w, name="loss"))  # @shapes
                sess.run(w.initializer)
                sess.run([loss, tf.train.GradientDescentOptimizer(1).minimize(loss)], {a: [1, 2, 3]})

        def case_feed():
            with tf.Graph().as_default(), tf.Session() as sess:
                a = tf.placeholder(tf.float32, [], name="forgotten")  # @feed
                sess.run(a + 1)

        def case_loop():
            with tf.Graph().as_default(), tf.Session() as sess:
                table = tf.constant([10, 20])
                def body(i, total):
                    return i + 1, total + tf.gather(table, i, name="lookup")  # @loop
                sess.run(tf.while_loop(lambda i, total: i < 5, body, [0, 0]))

        def case_changed():
            with tf.Graph().as_default(), tf.Session() as sess:
                counter = tf.Variable(1, name="counter")
                sess.run(counter.initializer)
                try:
                    sess.run(tf.gather([5], counter.assign_add(1), name="late"))  # @changed
                finally:
                    print("counter", sess.run(counter))
        """,
        FOOTER,
    )
    d.start(script, nodes=nodes)
    assert next_failure(d, "shapes") == (
        "loss",
        {"mul:0": "f32[3] [2.0, 4.0, 6.0]", "w/read:0": "f32[2] [1.0, 2.0]"},
    )
    assert (d.frames[1]["line"], d.text("doubled")) == (script.line("doubled"), "f32[3] [2.0, 4.0, 6.0]")
    assert d.text("out") == "f32[2] not computed: the node failed"
    assert "Incompatible shapes" in description(d)
    assert next_failure(d, "feed") == ("forgotten", {})
    assert "You must feed a value" in description(d)
    name, inputs = next_failure(d, "loop")
    assert (name, list(inputs.values())[:2]) == ("while/lookup", ["i32[2] [10, 20]", "i32[] 2"])
    assert d.frames[0]["name"].endswith("iteration 2")
    assert next_failure(d, "changed")[1]["AssignAdd:0"] == ("i32[] 2" if nodes else "i32[] not kept")
    assert ("run again with a breakpoint" in description(d)) == (not nodes)
    output = d.finish()
    assert "counter 2" in output
    assert "tensordbg_copy" not in output


@pytest.mark.parametrize("nodes", [[], [{"name": "*", "condition": "False"}]], ids=["compiled", "stepped"])
@pytest.mark.xdist_group("tensorflow")
def test_functions_and_eager_ops(d, nodes):
    script = d.write_script(
        "import keras\nimport numpy as np\nimport tensorflow as tf\n",
        """
        w = tf.Variable([[1.0], [2.0]])
        calls = tf.Variable(0)

        @tf.function(input_signature=[tf.TensorSpec([None, None])])
        def project(x):
            return tf.nn.relu(x @ w + 1)  # @project

        def case_nested():
            @tf.function(input_signature=[tf.TensorSpec([None, None])])
            def train(x):
                calls.assign_add(1)
                y = project(x * 2)
                w.assign_add(tf.reduce_sum(y) * w)
            try:
                train(tf.ones([1, 3]))
            finally:
                print("calls", int(calls))

        def case_changed():
            @tf.function
            def pick():
                before = calls + 5
                calls.assign_add(1)
                return tf.gather([1, 2], before)  # @changed
            pick()

        def case_keras():
            model = keras.Sequential([
                keras.layers.Embedding(4, 1),  # @keras
            ])
            model.compile("sgd", "mse")
            model.fit(np.array([[1], [7]]), np.zeros((2, 1, 1)), shuffle=False, verbose=0)

        def case_slow_path():
            tf.reshape(tf.ones([2]), [3])  # @slow

        def case_caught():
            try:
                tf.ones([2]) + tf.ones([3])
            except tf.errors.InvalidArgumentError:
                raise KeyError("another matter")  # @caught
        """,
        FOOTER,
    )
    d.start(script, nodes=nodes)
    inputs = ["f32[1,3] [[2.0, 2.0, 2.0]]", "f32[2,1] [[1.0], [2.0]]"]
    name, found = next_failure(d, "project")
    assert (name, list(found.values())) == ("matmul", inputs)
    assert d.text("x") == inputs[0]
    assert next_failure(d, "changed")[1]["add:0"] == ("i32[] 6" if nodes else "i32[] not kept")
    assert "i32[2,1] [[1], [7]]" in next_failure(d, "keras")[1].values()
    name, found = next_failure(d, "slow")
    assert (name, list(found.values())) == ("case_slow_path/Reshape", ["f32[2] [1.0, 1.0]", "i32[1] [3]"])
    assert d.go()["name"] == "case_caught"
    assert "calls 1" in d.finish()


@pytest.mark.both_pythons
def test_node_errors_stop_even_with_the_uncaught_filter_off(debug, write):
    cases = """
        import tensorflow as tf

        def case_python():
            raise ValueError("plain")

        def case_version_1():
            tf.placeholder(tf.float32)

        def case_node():
            tf.ones([2]) + tf.ones([3])  # @node
    """
    script = write(textwrap.dedent(cases) + FOOTER)
    d = debug(script, filters=[])
    assert next_failure(d, "node")[0] == "case_node/AddV2"
    assert "    import tensorflow.compat.v1 as tf\n    tf.disable_v2_behavior()" in d.finish()
