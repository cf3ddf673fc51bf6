import numpy as np
import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.both_pythons


def test_a_training_loop(debug, write):
    script = write("""
        import tensorflow as tf

        w = tf.Variable([1.0, 2.0], name="w")
        x = tf.constant([3.0, 4.0])

        def predict(x):
            h = tf.tanh(x * w) + 1  # @h
            return h

        for step in range(4):
            with tf.GradientTape() as tape:
                y = predict(x / 10)  # @y
                loss = tf.reduce_sum(tf.square(y), name="loss")  # @loss
            slope = tape.gradient(loss, w)
            w.assign_sub(0.1 * slope)  # @update
            print(float(loss * 100))  # @print
    """)
    x, weights = np.array([0.3, 0.4]), [np.array([1.0, 2.0])]
    for _ in range(3):
        tanh = np.tanh(x * weights[-1])
        weights.append(weights[-1] - 0.1 * 2 * (tanh + 1) * (1 - tanh**2) * x)

    d = debug(script, "h")
    assert d.stop()["name"] == "predict"
    assert d.text("x") == "f32[2] [0.3, 0.4]"
    d.break_on_lines()
    assert d.go("stepIn")["name"] == "predict/Mul (Mul) f32[2]"
    assert d.frames[0]["column"] == script.column("h", "x * w")
    assert d.text("h") == "not computed yet"
    assert d.go("next")["name"] == "loss (Sum) f32[]"
    assert_allclose(d.array("loss"), np.sum((np.tanh(x * weights[0]) + 1) ** 2), rtol=1e-6)
    assert [frame["name"].split()[1] for frame in d.frames[1:4]] == [
        "Square",
        "predict/AddV2",
        "predict/Tanh",
    ]
    assert d.go("stepBack")["name"] == "Square (Square) f32[2]"

    d.break_on_lines({"line": "h", "condition": "run == 2"})
    assert d.go()["name"] == "predict/AddV2 (AddV2) f32[2]"
    assert_allclose(d.array("h"), np.tanh(x * weights[1]) + 1, rtol=1e-6)
    assert d.frames[-2]["name"] == "predict"

    d.break_on_lines()
    d.break_on_nodes("gradients/predict/Tanh/*")
    assert d.go()["name"] == "gradients/predict/Tanh/TanhGrad (TanhGrad) f32[2]"
    tanh = np.tanh(x * weights[1])
    assert_allclose(d.array("out"), 2 * (tanh + 1) * (1 - tanh**2), rtol=1e-5)
    assert (d.frames[0]["line"], d.frames[1]["name"]) == (
        script.line("h"),
        "forward: predict/Tanh (Tanh) f32[2]",
    )
    assert_allclose(d.array("x"), x, rtol=1e-6)

    d.break_on_nodes()
    d.break_on_writes("w")
    assert d.go()["line"] == script.line("update")
    assert_allclose(d.array("out"), weights[2], rtol=1e-6)
    assert_allclose(d.array("`predict/Mul`"), x * weights[1], rtol=1e-6)
    d.request("setDataBreakpoints", breakpoints=[])

    d.break_on_lines(
        {"line": "h", "column": script.column("h", "tf.tanh")}, {"line": "print", "condition": "out > 0"}
    )
    assert d.go()["line"] == script.line("print")
    assert_allclose(d.array("out"), 100 * np.sum((tanh + 1) ** 2), rtol=1e-6)
    assert d.go()["name"] == "predict/Tanh (Tanh) f32[2]"
    assert d.text("run") == "3"
    d.break_on_lines()
    assert d.go("stepOut")["name"] == "<module>"
    assert d.text("step") == "3"
    d.finish()


def test_loose_ops_and_threads(debug, write):
    script = write("""
        import threading
        import tensorflow as tf

        def twice(value):
            return value * 2  # @twice

        x = tf.constant([1, 2])
        y = twice(x + 1)  # @user
        z = y - 1  # @ops
        total = 0  # @next
        for i in range(2):
            z = z * 3  # @loop
        worker = threading.Thread(target=lambda: tf.negative(z, name="negated"))
        worker.start()
        worker.join()
    """)
    d = debug(script, "user", "ops", {"line": "loop", "condition": "$out.size"}, nodes=["negated"])
    main = d.stop() and d.stopped["threadId"]
    d.go("stepIn")
    assert d.where == ("twice", script.line("twice"))
    d.go()
    assert d.go("stepIn")["name"] == "Sub (Sub) i32[2]"
    d.go("stepOut")
    assert (d.where, d.text("z")) == (("<module>", script.line("next")), "i32[2] [3, 5]")
    assert [d.go() and d.text("z") for _ in range(2)] == ["i32[2] [9, 15]", "i32[2] [27, 45]"]
    d.go()
    assert d.stopped["threadId"] != main
    assert d.text("out") == "i32[2] [-27, -45]"
    d.finish()
