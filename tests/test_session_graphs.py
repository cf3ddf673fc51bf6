"""TensorFlow 1 graphs, run by a Session."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dap_client import Refused, Script

V1 = """
import numpy as np
import tensorflow.compat.v1 as tf
tf.disable_v2_behavior()
tf.reset_default_graph()
"""


def line_fit_data():
    rng = np.random.default_rng(0)
    xs = rng.uniform(-1, 1, 100)
    return xs, 3 * xs + rng.normal(0, 0.1, 100)


@pytest.mark.both_pythons
def test_line_fit(debug, sample):
    script = sample("line_fit.py")
    xs, ys = line_fit_data()
    d = debug(script, "y_hat = ")
    d.stop()
    assert [(frame["name"], frame["line"]) for frame in d.frames] == [
        ("y_hat (Mul) f32[100]", script.line("y_hat = ")),
        ("← x (Placeholder) f32[100]", script.line("x = tf")),
        ("<module>", script.line("loss, _ =")),
    ]
    assert d.frames[0]["column"] == script.column("y_hat = ", "tf.multiply")
    assert (d.stopped["reason"], d.stopped["hitBreakpointIds"]) == ("breakpoint", [d.statuses[0]["id"]])
    assert list(d.scopes()) == ["Outputs", "Inputs", "Node", "Run"]
    assert d.scope("Inputs")["k/read:0"] == "f32[] 0.5"
    assert d.scope("Node")["pass"] == "forward"
    assert d.scope("Run")["number"] == "2"
    assert d.hover("y_hat", "y_hat = ").startswith("f32[100] ∈[-0.497, 0.497] μ=0.0483 σ=0.303 ")
    assert d.hover("k", "y_hat = ") == "f32[] 0.5"
    assert d.hover("sse", "sse = ") == "f32[] not computed yet"
    assert d.text("y_hat", frame=-1) == d.text("y_hat") == d.scope("Locals", -1)["y_hat"]
    assert d.text("y_hat.op.type") == "'Mul'"
    assert_allclose(d.array("y_hat"), 0.5 * xs, rtol=1e-6)
    assert_allclose(d.array("np.sum(`y_hat:0`)"), 0.5 * xs.sum(), rtol=1e-5)
    assert_allclose(d.array("sess.run(y_hat, {x: [4.0]})"), [2.0])
    with pytest.raises(Refused, match="sse:0 is not computed yet"):
        d.text("sse + 1")
    with pytest.raises(Refused, match=r"no node named 'y_hta'\. Did you mean y_hat"):
        d.text("`y_hta:0`")

    assert d.go("stepIn")["name"] == "sub (Sub) f32[100]"
    assert d.go("stepBack")["name"] == "y_hat (Mul) f32[100]"
    assert d.text("`sub:0`") == "f32[?] not computed yet"
    assert d.go("next")["name"] == "sse (Sum) f32[]"
    assert_allclose(d.array("out"), np.sum((ys - 0.5 * xs) ** 2), rtol=1e-5)
    d.go("reverseContinue")
    assert (d.node, d.stopped["reason"]) == ("y_hat", "breakpoint")
    assert d.go("reverseContinue")["name"] == "x (Placeholder) f32[100]"
    d.go("continue")
    assert (d.node, d.text("run")) == ("y_hat", "2")

    d.break_on_lines()
    d.break_on_nodes("gradients/y_hat_grad/Reshape")
    d.go()
    gradient = -2 * np.sum((ys - 0.5 * xs) * xs)
    assert_allclose(d.array("out"), gradient, rtol=1e-5)
    assert d.frames[0]["line"] == d.frames[1]["line"] == script.line("y_hat = ")
    assert d.frames[1]["name"] == "forward: y_hat (Mul) f32[100]"
    assert d.scope("Node")["pass"] == "backward"
    children = d.children(d.evaluate("y_hat"))
    assert list(children)[:4] == ["statistics", "gradient", "node", "[0]"]
    assert children["gradient"]["value"].startswith(f"f32[100] ∈[{(xs - 2 * ys).min():.3g}, ")

    d.break_on_nodes()
    d.break_on_writes("k")
    d.go()
    assert (d.node, d.stopped["reason"]) == (
        "GradientDescent/update_k/ApplyGradientDescent",
        "data breakpoint",
    )
    assert d.scope("Node")["pass"] == "update"
    assert_allclose(d.array("out"), 0.5 - 0.01 * gradient, rtol=1e-5)
    # The variable has been overwritten in place since.
    assert d.text("`k/read:0`") == "f32[] 0.5"
    d.request("setDataBreakpoints", breakpoints=[])

    assert d.go("stepOut")["name"] == "<module>"
    assert d.text("y_hat") == "f32[?] not computed yet"
    with pytest.raises(Refused, match="needs a node stop"):
        d.go("stepBack")
    assert d.go("next")["line"] == script.line("step {step}")
    d.go("next")
    assert d.go("next")["line"] == script.line("loss, _ =")
    assert d.go("stepIn")["name"] == "x (Placeholder) f32[100]"
    assert d.text("run") == "3"
    assert "k = 2.992" in d.finish()


@pytest.mark.both_pythons
@pytest.mark.xdist_group("tensorflow 1")
def test_lines_that_make_no_nodes_stop_in_python(d):
    script = d.write_script(
        V1,
        """
        rate = 2.0  # @plain
        x = tf.placeholder(  # @placeholder
            tf.float32, [], name="x")
        y = tf.add(  # @outer
            x * rate,  # @inner
            1.0, name="y")
        print(y)  # @symbolic
        sess = tf.Session()  # @after
        def evaluate(tensor):
            return sess.run(tensor, {x: 3.0})  # @run
        print(evaluate(y))  # @caller
    """,
    )
    d.start(script, "plain", "placeholder", "outer", "inner", "symbolic", "run", "caller")
    expected = [
        ("<module>", "plain"),
        ("<module>", "after"),
        ("evaluate", "run"),
        ("x", "placeholder"),
        ("mul", "inner"),
        ("y", "outer"),
    ]
    assert [d.where for _ in d.stops()] == [(name, script.line(line)) for name, line in expected]
    assert (
        f"Line {script.line('symbolic')} of {script.path.name} looked like graph code, but it made no"
        in d.output
    )


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.xdist_group("tensorflow 1")
def test_loops_and_branches(d, version):
    script = d.write_script(
        V1,
        "tf.enable_control_flow_v2()" * (version == 2),
        """
        x = tf.placeholder(tf.float32, [2], name="x")
        def body(i, h):
            grown = tf.multiply(h, h, name="grown")  # @grown
            def halve():
                return grown / 2  # @even
            h = tf.cond(tf.equal(i % 2, 0), halve, lambda: grown + 1)  # @cond
            return i + 1, h
        _, result = tf.while_loop(lambda i, h: i < 3, body, [0, x])  # @loop
        [slope] = tf.gradients(result, x)
        def inner(i, total):
            add = lambda j, t: (j + 1, tf.add(t, 10 * i + j, "sum"))
            return i + 1, tf.while_loop(lambda j, t: j < 2, add, [0, total])[1]
        _, total = tf.while_loop(lambda i, t: i < 2, inner, [0, 0])
        with tf.Session() as sess:
            print(sess.run([result, slope], {x: [1.0, 2.0]}))
            print("total", sess.run(total))
        """,
    )
    states = [np.array([1.0, 2.0])]
    for i in range(3):
        states.append(states[-1] ** 2 + 1 if i % 2 else states[-1] ** 2 / 2)
    d.start(script, "grown", "even", "cond", "loop")
    d.stop()
    for i in range(3):
        assert (d.frames[0]["line"], d.text("node.iteration")) == (script.line("grown"), str(i))
        assert_allclose(d.array("h"), states[i])
        assert_allclose(d.array("grown"), states[i] ** 2)
        assert d.hover("h", "cond") == "f32[2] not computed yet"
        if i % 2 == 0:
            assert d.go()["line"] == script.line("even")
            assert_allclose(d.array("out"), states[i] ** 2 / 2)
        assert d.go()["line"] == script.line("cond")
        assert_allclose(d.array("h"), states[i + 1])
        d.go()
    assert d.frames[0]["line"] == script.line("loop")
    assert_allclose(d.array("result"), states[3])

    d.break_on_lines()
    d.break_on_nodes("*grown_grad/Mul", "*sum")
    upstream = np.ones(2)
    for i in (2, 1, 0):
        d.go()
        upstream = upstream if i % 2 else upstream / 2
        assert_allclose(d.array("out"), upstream * states[i])
        assert d.frames[1]["name"].endswith(f"grown (Mul) f32[2] iteration {i}")
        assert_allclose(d.array("h"), states[i])
        upstream = upstream * 2 * states[i]
    for iteration, total in [("0.0", 0), ("0.1", 1), ("1.0", 11), ("1.1", 22)]:
        assert d.go()["name"].endswith(f"iteration {iteration}")
        assert d.text("out") == f"i32[] {total}"
    assert "total 22" in d.finish()


@pytest.mark.xdist_group("tensorflow 1")
def test_a_graph_that_grows_and_a_monitored_session(d):
    script = d.write_script(
        V1,
        """
        count = tf.get_variable("count", initializer=1.0, use_resource=True)
        double = count.assign(count * 2)
        sess = tf.Session()
        sess.run(count.initializer)  # @first
        sess.run(double)
        later = tf.add(count, 10.0, name="later")  # @later
        print("later", sess.make_callable(later)())
        tf.import_graph_def(tf.GraphDef(), name="empty")
        print("ops", len(sess.graph.get_operations()), len(sess.graph.as_graph_def(add_shapes=True).node))

        with tf.Graph().as_default():
            step = tf.train.get_or_create_global_step()
            batch = tf.data.make_one_shot_iterator(tf.data.Dataset.range(4)).get_next()
            w = tf.Variable(0.0)
            loss = tf.square(w - tf.cast(batch, tf.float32), name="loss")  # @loss
            train = tf.train.GradientDescentOptimizer(0.5).minimize(loss, step)
            with tf.train.MonitoredTrainingSession(checkpoint_dir="checkpoints") as monitored:
                while not monitored.should_stop():
                    monitored.run([train, loss])
    """,
    )
    d.start(script, "first", "later", "loss")
    assert d.stop()["name"] == "<module>"
    assert d.text("count") == "f32[] variable, not initialized"
    d.break_on_writes("count", hitCondition="2")
    assert d.go()["name"] == "AssignVariableOp (AssignVariableOp) f32[]"
    assert d.text("out") == "f32[] 2.0"
    d.go()
    assert (d.node, d.text("later")) == ("later", "f32[] 12.0")
    for batch, loss in enumerate([0.0, 1.0, 1.0, 1.0]):
        d.go()
        assert (d.text("batch"), d.text("loss")) == (f"i64[] {batch}", f"f32[] {loss}")
    output = d.finish()
    _, in_python, in_definition = next(line for line in output.split("\n") if line.startswith("ops")).split()
    assert in_python == in_definition
    assert "tensordbg" not in (script.path.parent / "checkpoints" / "graph.pbtxt").read_text()


def test_a_frozen_graph_gets_a_listing(debug, new_debugger, sample):
    script = sample("frozen_classifier.py")
    d = debug(script, nodes=["loaded/*Conv2D"])
    top = d.stop()
    listing = Script(top["source"]["path"])
    assert listing.path.parent == script.path.parent / ".tensordbg" / "graphs"
    assert listing.lines[top["line"] - 1].startswith(
        "loaded/Conv2D = Conv2D(loaded/images:0, loaded/filters/read:0,"
    )
    images, filters = d.array("pictures"), d.array("`loaded/filters`")
    windows = np.lib.stride_tricks.sliding_window_view(images[..., 0], (3, 3), axis=(1, 2))
    maps = np.einsum("nxyij,ijc->nxyc", windows, filters[:, :, 0])
    assert_allclose(d.array("out"), maps, atol=1e-4)
    assert d.go("next")["name"] == "loaded/Relu (Relu) f32[20,6,6,4]"

    d.break_on_lines("loaded/probabilities =", script=listing)
    d.go()
    scores = np.exp(np.maximum(maps, 0).mean((1, 2)) @ d.array("`loaded/weights`"))
    assert_allclose(d.array("out"), scores / scores.sum(1, keepdims=True), atol=1e-4)
    assert "accuracy = 1.00" in d.finish()
    assert (script.path.parent / ".tensordbg" / ".gitignore").read_text() == "*\n"


@pytest.mark.xdist_group("tensorflow 1")
def test_names_resolve_by_position(d):
    script = d.write_script(
        V1,
        """
        def main():
            step = 0
            x = tf.placeholder(tf.float32, [])
            h = x
            for i, rate in enumerate([2.0, 3.0]):
                h = h * rate  # @layer
            a, b = h + 1, h + 2  # @pair
            a, b = b, a
            c = a * 10  # @before
            c = x  # @alias
            d = c + 0.5  # @after
            with tf.Session() as sess:
                for i in range(2):
                    step += 1
                    sess.run([a, b, d, "mul_2:0"], {x: 1.0})
        main()
    """,
    )
    d.start(script, {"line": "layer", "condition": "step == 2"})
    d.stop()
    assert [d.text(name) for name in ("i", "rate", "h")] == ["0", "2.0", "f32[] 2.0"]
    d.go()
    assert [d.text(name) for name in ("i", "rate", "h")] == ["1", "3.0", "f32[] 6.0"]
    assert d.hover("h", "layer", before="= ") == "f32[] 2.0"
    assert d.go("next")["line"] == script.line("pair")
    # The swap made no node, so what `a` held before it went unseen.
    assert d.text("a") == "not kept"
    d.go("next")
    assert (d.text("a"), d.text("out")) == ("f32[] 8.0", "f32[] 80.0")
    d.go("next")
    assert d.text("c") == d.hover("c", "alias") == "f32[] 1.0"
    d.finish()
